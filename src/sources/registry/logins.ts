import { hasCode, kindOfError, PlacementError } from '../../errors.js';
import { digestOf, DOCKER_HUB } from '../../image/reference.js';
import { Deadline, type Signal } from '../../util/abort.js';
import { type Fields, isList, uniqueBy } from '../../util/data.js';
import { parseJson } from '../../util/text.js';
import { readEntry } from '../credentials/config.js';
import {
  type Credential,
  type CredentialProvider,
  type CredentialRequest,
  DOCKER_HUB_KEY,
  type LoginSource,
  readCredential,
  sourceOf,
} from '../credentials/provider.js';

export interface Login {
  credential: Credential;
  /** A quick hash, for keys in memory only. */
  id: string;
  source: LoginSource;
  /** It is for the image's own registry, and goes to a mirror because the nodes send it there too. */
  isPassedOn?: boolean;
}

export interface Logins {
  logins: Login[];
  /** The error of the first provider that failed, if any did. */
  problem: PlacementError | undefined;
}

/** What a session needs to know about logins beyond its own. */
export interface LoginFinder {
  /** The kind of provider that a message should name when there is no login. */
  readonly source: LoginSource | undefined;
  /** The logins for another registry, which a redirect has led to. A blocked one gets no login and no token request. */
  forRedirect(registry: string, repository: string, deadline: Deadline): Promise<Login[] | 'blocked'>;
}

/** Asks all providers at once. One that fails or is too slow does not cost the others' logins. */
export async function findLogins(
  providers: readonly CredentialProvider[],
  request: Omit<CredentialRequest, 'signal'>,
  timeoutMs: number,
  signal: Signal,
): Promise<Logins> {
  const tooSlow = (): Error => providerError(request, `gave no answer within ${Math.round(timeoutMs)} ms`);
  const results = await Promise.allSettled(
    providers.map((provider) =>
      new Deadline(timeoutMs).run(tooSlow, signal, async (deadline) => {
        const found: unknown = await provider(withSignal(request, deadline));
        const credentials = isList(found) ? found.map(readCredential) : [undefined];
        if (credentials.every((credential) => credential !== undefined)) {
          return credentials.map((credential) => toLogin(credential, sourceOf(provider)));
        }
        throw providerError(
          request,
          'must return a list of { username, password }, { identityToken } or { registryToken }',
        );
      }),
    ),
  );
  signal.throwIfAborted();
  const logins = results.flatMap((result) => (result.status === 'fulfilled' ? result.value : []));
  const failed = results.find((result) => result.status === 'rejected');
  return { logins: uniqueBy(logins, ({ id }) => id), problem: failed && explainFailure(failed.reason, request) };
}

/** The signal is made on demand, since most providers answer at once. */
function withSignal(request: Omit<CredentialRequest, 'signal'>, deadline: Deadline): CredentialRequest {
  return {
    get signal() {
      return deadline.toAbortSignal();
    },
    ...request,
  };
}

function toLogin(credential: Credential, source: LoginSource): Login {
  return { credential, id: digestOf(JSON.stringify(credential)), source };
}

/** Adds the login that a registry configuration has for a host. As on a node, it is tried after the caller's own. */
export function withConfiguredLogin({ logins, problem }: Logins, entry: Fields, host: string): Logins {
  try {
    const own = readEntry(entry, 'the registry configuration', host).map((one) =>
      toLogin(one, 'registry configuration'),
    );
    return { logins: uniqueBy([...logins, ...own], ({ id }) => id), problem };
  } catch (error) {
    if (!hasCode(error, 'CREDENTIALS')) throw error;
    return { logins, problem: problem ?? error };
  }
}

/** Adds the logins of the image's own registry to those of a mirror. */
export function withPassedOn({ logins, problem }: Logins, ofImage: readonly Login[]): Logins {
  const passedOn = ofImage.map((login) => ({ ...login, isPassedOn: true }));
  return { logins: uniqueBy([...logins, ...passedOn], ({ id }) => id), problem };
}

/** What to do about a login from this source that was refused, or about having none. */
export function loginAdvice(source: LoginSource | undefined, host: string): string {
  switch (source) {
    case 'pull secret':
      return `that a pull secret has a valid login for ${host}`;
    case 'plugin':
      return `that the identity which runs the credential plugin may pull from ${host}`;
    case 'pod':
      return `that the webhook has a login for ${host}, from the pod's pull secrets or a kubelet credential plugin`;
    case 'static':
      return `that staticCredentials has a valid login for ${host}`;
    case 'given':
      return `the login that you passed for ${host}`;
    case 'provider':
      return `that your credential provider gives a valid login for ${host}`;
    case 'registry configuration':
      return `the login for ${host} in the registry configuration`;
    default:
      return `log in with \`docker login\``;
  }
}

function explainFailure(error: unknown, request: CredentialRequest): PlacementError {
  if (error instanceof PlacementError) return error;
  return providerError(request, `failed (${kindOfError(error)})`);
}

function providerError({ registry }: CredentialRequest, problem: string): PlacementError {
  return new PlacementError(
    'CREDENTIALS',
    `The credential provider for ${registry} ${problem}. Check \`credentials\`.`,
  );
}

export function basicValue({ username, password }: { username: string; password: string }): string {
  return Buffer.from(`${username}:${password}`).toString('base64');
}

export function secretsOf(credential: Credential): string[] {
  if ('password' in credential) return [credential.password, basicValue(credential)];
  return ['identityToken' in credential ? credential.identityToken : credential.registryToken];
}

/** An X-Registry-Auth value, and the secrets in it. */
export function secretsInRegistryAuth(base64: string): string[] {
  const logins = readEntry(parseJson(Buffer.from(base64, 'base64')), 'the login', 'the registry');
  return [base64, ...logins.flatMap(secretsOf)];
}

/** `{}` as a value of X-Registry-Auth. Without the header, Swarm keeps a service's old login, and sends it to the new registry. */
export const EMPTY_REGISTRY_AUTH = 'e30=';

/** The value of X-Registry-Auth: URL-safe base64 with padding, which neither of Node's encodings gives. */
export function encodeRegistryAuth(credential: Credential, registry: string): string {
  const login =
    'password' in credential
      ? credential
      : 'identityToken' in credential
        ? { identitytoken: credential.identityToken }
        : { registrytoken: credential.registryToken };
  const serveraddress = registry === DOCKER_HUB ? DOCKER_HUB_KEY : registry;
  return Buffer.from(JSON.stringify({ ...login, serveraddress }))
    .toString('base64')
    .replaceAll('+', '-')
    .replaceAll('/', '_');
}
