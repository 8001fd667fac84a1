import { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import { invalidOption } from '../errors.js';
import {
  canonicalHost,
  digestOf,
  isImageId,
  isRegistryHost,
  parseReference,
  tryParseReference,
} from '../image/reference.js';
import type { AbortOptions, ImageSource } from '../image/source.js';
import { readEntry, textField } from '../sources/credentials/config.js';
import {
  type Credential,
  type CredentialProvider,
  parseKey,
  readCredential,
  withSource,
} from '../sources/credentials/provider.js';
import { pullSecretCredentials } from '../sources/credentials/pull-secrets.js';
import { clientWithLastLogin, clientWithLoginFor, RegistryClient } from '../sources/registry/client.js';
import { EMPTY_REGISTRY_AUTH, encodeRegistryAuth, findLogins } from '../sources/registry/logins.js';
import { type Sources, sourcesFor } from '../sources/resolve.js';
import { Cancellation } from '../util/abort.js';
import { cached, type Fields, isFields, textIn } from '../util/data.js';
import { parsedBy, type Schema } from '../util/options.js';
import { parseJson } from '../util/text.js';

// Gives the registry clients among a call's sources the logins that come with that call.

/**
 * A login that you already hold. dockerode's `authconfig` is one, and so is a {@link Credential}. One with no user name
 * and no token counts as no login.
 * @group Registries and logins
 */
export interface Login {
  /**
   * The registry that it is for.
   * @defaultValue the registry of each image in the spec
   */
  readonly serveraddress?: string | undefined;
  /** The user name. */
  readonly username?: string | undefined;
  /** The password or personal access token. */
  readonly password?: string | undefined;
  /** `username:password` in base64, as Docker's configuration file has it. */
  readonly auth?: string | undefined;
  /** An OAuth refresh token, in Docker's spelling. */
  readonly identitytoken?: string | undefined;
  /** A ready-made bearer token, in Docker's spelling. */
  readonly registrytoken?: string | undefined;
  /** An OAuth refresh token. */
  readonly identityToken?: string | undefined;
  /** A ready-made bearer token. */
  readonly registryToken?: string | undefined;
  /** A whole login, encoded as the X-Registry-Auth header has it. dockerode also takes that as `key`. */
  readonly base64?: string | undefined;
  /** The same as `base64`. */
  readonly key?: string | undefined;
}

export interface ParsedLogin {
  credential: Credential;
  /** Absent if it is for the registry of each image. */
  registry: string | undefined;
}

export type Credentials = CredentialProvider | ParsedLogin | undefined;

function parseLogin(given: unknown): ParsedLogin | undefined {
  if (!isFields(given)) throw invalidOption('It must be a login, such as { username, password }.');
  const encoded = textIn(given, ['key']) ?? textIn(given, ['base64']);
  const login = encoded ? parseJson(Buffer.from(encoded, 'base64')) : given;
  if (!isFields(login)) throw invalidOption('Its `base64` or `key` is not an encoded login.');
  // Tools fill in an empty login for a public image.
  if (Object.entries(login).every(([name, value]) => !value || /^(?:serveraddress|email)$/i.test(name)))
    return undefined;
  const server = textField(login, 'serveraddress', 'this option').trim();
  const host = server ? parseKey(server).host : undefined;
  // The address is not shown: it may be a URL with a password in it.
  if (host !== undefined && !isRegistryHost(host)) throw invalidOption('Its `serveraddress` is not a host[:port].');
  const credential = readEntry(login, 'this option', 'the registry').map(readCredential)[0];
  // An empty password is a variable that was not set, and trying it may count towards a lock-out.
  if (!credential || ('password' in credential && !credential.password))
    throw invalidOption('It needs `username` and `password`, or a token, as strings.');
  return { credential, registry: host && canonicalHost(host) };
}

export const loginSchema: Schema<ParsedLogin | undefined> = parsedBy(parseLogin);

export const credentialsOption = v.nullish(
  v.lazy((given): Schema<Credentials> =>
    typeof given === 'function' ? v.custom<CredentialProvider>(() => true) : loginSchema,
  ),
);

const LOGINS_KEPT = 100;

/** A client for each login keeps one caller's answers and tokens from every other caller. */
const byLogin = new WeakMap<RegistryClient, LRUCache<string, RegistryClient>>();
const byProvider = new WeakMap<RegistryClient, WeakMap<CredentialProvider, RegistryClient>>();

export function withCredentials(sources: Sources, credentials: Credentials): Sources {
  if (!credentials) return sources;
  if (typeof credentials === 'function') {
    return mapClients(sources, (client) =>
      cached(
        cached(byProvider, client, () => new WeakMap<CredentialProvider, RegistryClient>()),
        credentials,
        () => client.withCredentials(credentials),
      ),
    );
  }
  return mapClients(sources, (client, image) => {
    const registry = registryOf(image);
    if (!registry || (credentials.registry ?? registry) !== registry) return client;
    const { credential } = credentials;
    const clients = cached(byLogin, client, () => new LRUCache<string, RegistryClient>({ max: LOGINS_KEPT }));
    return cached<string, RegistryClient>(clients, digestOf(JSON.stringify([registry, credential])), () =>
      clientWithLoginFor(
        client,
        registry,
        withSource('given', () => [credential]),
      ),
    );
  });
}

/** `undefined` for an image id. */
export function registryOf(image: string): string | undefined {
  const reference = isImageId(image) ? undefined : tryParseReference(image);
  return reference && canonicalHost(reference.registry);
}

const PROVIDER_TIMEOUT_MS = 15_000;

/** The login for the nodes to pull an image with, as a value of X-Registry-Auth. `undefined` if we have none, or none is needed. */
export async function registryAuthFor(
  image: string,
  { sources, credentials, signal }: { sources: Sources; credentials: Credentials } & AbortOptions,
): Promise<string | undefined> {
  const registry = registryOf(image);
  if (!registry) return undefined;
  const clients = clientsFor(image, { sources, credentials });
  for (const client of credentials ? clients.filter(isPlainClient) : clients) {
    const auth = await client.authFor(image, { signal });
    if (auth && auth.base64 !== EMPTY_REGISTRY_AUTH) return auth.base64;
  }
  if (!credentials || clients.some(isPlainClient)) return undefined;
  // No source has tried the caller's login, so it is sent as it is.
  if (typeof credentials === 'object')
    return (credentials.registry ?? registry) === registry
      ? encodeRegistryAuth(credentials.credential, registry)
      : undefined;
  const request = { registry, repository: parseReference(image).repository };
  const { logins, problem } = await findLogins(
    [credentials],
    request,
    PROVIDER_TIMEOUT_MS,
    signal ?? new Cancellation(),
  );
  if (problem) throw problem;
  return logins[0] && encodeRegistryAuth(logins[0].credential, registry);
}

export function withPullSecrets(sources: Sources, secrets: readonly Fields[]): Sources {
  if (secrets.length === 0) return sources;
  const provider = pullSecretCredentials(secrets);
  const clients = new Map<ImageSource, ImageSource>();
  return mapClients(sources, (client) => cached(clients, client, () => clientWithLastLogin(client, provider)));
}

/** The registry clients among an image's sources, with the caller's login. */
export function clientsFor(
  image: string,
  { sources, credentials }: { sources: Sources; credentials: Credentials },
): RegistryClient[] {
  return sourcesFor(withCredentials(sources, credentials), image).filter((source) => source instanceof RegistryClient);
}

/** Adding a login makes a plain RegistryClient, which would lose a subclass's own `resolve`. */
function isPlainClient(source: ImageSource): source is RegistryClient {
  return source instanceof RegistryClient && source.resolve === RegistryClient.prototype.resolve;
}

function mapClients(sources: Sources, change: (client: RegistryClient, image: string) => ImageSource): Sources {
  return (image) =>
    sourcesFor(sources, image).map((source) => (isPlainClient(source) ? change(source, image) : source));
}
