import { type Fields, isFields } from '../data.js';
import { invalidOption } from '../errors.js';
import { checkOptions, checkTimeout } from '../options.js';
import { brokenConfig, Findings, type LoginConfig, parseConfig, readEntry } from './config.js';
import { type LoginFile, loginFiles, readLoginFile } from './files.js';
import { askHelper, defaultHelper, isHelperName } from './helper.js';
import { dockerKey, entriesFor, entriesForHost } from './keys.js';
import type { Credential, CredentialProvider, CredentialRequest } from './provider.js';
import { Remembered } from './remembered.js';

/**
 * Options of {@link dockerCredentials}.
 * @group Registries and logins
 */
export interface DockerCredentialsOptions {
  /**
   * The folder that holds `config.json`, as in `docker --config`.
   * @defaultValue `$DOCKER_CONFIG`, or else `~/.docker`
   */
  directory?: string | undefined;
  /**
   * The environment variables to go by, and to run credential helpers with.
   * @defaultValue `process.env`
   */
  env?: Readonly<Record<string, string | undefined>> | undefined;
  /**
   * How long a credential helper may run before it is ended.
   * @defaultValue `10000`
   */
  helperTimeoutMs?: number | undefined;
}

const FILE_LIFETIME_MS = 1000;
const HELPER_LIFETIME_MS = 60_000;

/**
 * The logins that Docker and Podman have stored: `DOCKER_AUTH_CONFIG`, `config.json` with its credential helpers, and
 * `auth.json`. Nothing is read until a login is needed, and changes are picked up while the provider lives.
 * @throws {@link PlacementError} `INVALID_OPTION`. The provider rejects with `CREDENTIALS` if a file or a helper is
 * broken and no other has a login.
 * @group Registries and logins
 */
export function dockerCredentials(options: DockerCredentialsOptions = {}): CredentialProvider {
  checkValues(checkOptions('`options`', options, ['directory', 'env', 'helperTimeoutMs']));
  const { directory, env = process.env, helperTimeoutMs: timeoutMs = 10_000 } = options;
  const snapshots = new Remembered<Snapshot>(FILE_LIFETIME_MS);
  const answers = new Remembered<Credential[]>(HELPER_LIFETIME_MS);

  async function readSnapshot(): Promise<Snapshot> {
    const files = await Promise.allSettled(
      loginFiles(env, directory).map(async (file) => ({ ...(await readLoginFile(file)), format: file.format })),
    );
    const hasNoSettings = files.some((file) => file.status === 'fulfilled' && isBlankDockerConfig(file.value));
    return { files, defaultHelper: hasNoSettings ? await defaultHelper(env) : undefined };
  }

  function ask({ name, key }: HelperChoice, request: CredentialRequest): Promise<Credential[]> {
    return answers.get(`${name} ${key}`, request, (signal) => askHelper({ name, key, env, timeoutMs }, signal));
  }

  return async (request) => {
    const { registry } = request;
    // Files are cheap to read, so a caller who cares about age gets them afresh.
    const maxAgeMs = request.maxAgeMs === undefined ? undefined : 0;
    const snapshot = await snapshots.get('', { maxAgeMs }, readSnapshot);
    const findings = new Findings();

    const { DOCKER_AUTH_CONFIG: variable } = env;
    if (variable) {
      try {
        addStored(findings, { ...parseConfig(Buffer.from(variable), 'DOCKER_AUTH_CONFIG'), format: 'docker' }, request);
      } catch (error) {
        findings.fail(error);
      }
    }
    for (const file of snapshot.files) {
      try {
        if (file.status === 'rejected') throw file.reason;
        const helper = chooseHelper(file.value, registry);
        if (!helper) addStored(findings, file.value, request);
        // A helper may prompt, so it runs only when it is needed.
        const logins = helper && findings.isEmpty ? await ask(helper, request) : [];
        findings.add(() => logins);
      } catch (error) {
        findings.fail(error);
      }
    }
    if (snapshot.defaultHelper && findings.isEmpty) {
      // Nobody chose this helper, and on a server it has no keychain to reach, so its failure is no fault.
      const logins = await ask({ name: snapshot.defaultHelper, key: dockerKey(registry) }, request).catch(() => []);
      request.signal?.throwIfAborted();
      findings.add(() => logins);
    }
    return findings.logins();
  };
}

type StoredConfig = LoginConfig & Pick<LoginFile, 'format'>;

interface Snapshot {
  files: PromiseSettledResult<StoredConfig>[];
  defaultHelper: string | undefined;
}

interface HelperChoice {
  name: string;
  key: string;
}

function isBlankDockerConfig({ format, auths, credHelpers, credsStore }: StoredConfig): boolean {
  return format === 'docker' && auths.length === 0 && credHelpers.length === 0 && credsStore === '';
}

/** As in Docker, a helper replaces the file's own entries, and an empty `credHelpers` value selects the file. */
function chooseHelper(config: StoredConfig, registry: string): HelperChoice | undefined {
  const [key, name] = entriesForHost(config.credHelpers, registry)[0] ?? [dockerKey(registry), config.credsStore];
  if (name === '' || name === null) return undefined;
  if (!isHelperName(name)) throw brokenConfig(config.origin, `the helper for ${registry} is not a plain program name`);
  // Podman stores Docker Hub under its own name. Any other spelling is ours, as a key may hold anything.
  return { name, key: key === registry ? key : dockerKey(registry) };
}

function addStored(findings: Findings, config: StoredConfig, { registry, repository }: CredentialRequest): void {
  const fitting = entriesFor(config.auths, registry, repository);
  // Docker knows no namespaces: it drops a key's path.
  const entries = config.format === 'podman' || fitting.length > 0 ? fitting : entriesForHost(config.auths, registry);
  for (const [, entry] of entries) findings.add(() => readEntry(entry, config.origin, registry));
}

function checkValues({ directory, env = {}, helperTimeoutMs = 1 }: Fields): void {
  if (directory !== undefined && (typeof directory !== 'string' || directory === '')) {
    throw invalidOption('`directory` must be the path of the folder that holds config.json.');
  }
  if (!isFields(env)) throw invalidOption('`env` must be an object, such as process.env.');
  checkTimeout('helperTimeoutMs', helperTimeoutMs);
}
