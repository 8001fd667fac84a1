import * as v from 'valibot';
import { systemCode } from '../../errors.js';
import { SharedWork, type Signal } from '../../util/abort.js';
import { readSmallFile } from '../../util/disk.js';
import { environmentOption, nonEmptyText, optionsObject, readOption, timeLimit } from '../../util/options.js';
import { type LoginFile, loginFiles } from '../config/paths.js';
import { brokenConfig, LoginCollector, type LoginConfig, parseConfig, readEntry } from './config.js';
import { askHelper, defaultHelper, isHelperName } from './helper.js';
import {
  type Credential,
  type CredentialProvider,
  type CredentialRequest,
  dockerKey,
  entriesFor,
  entriesForHost,
  withSource,
} from './provider.js';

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
   * The environment variables that are read, and that credential helpers run with.
   * @defaultValue `process.env`
   */
  env?: Readonly<Record<string, string | undefined>> | undefined;
  /**
   * How long a credential helper may run before it is ended, in milliseconds.
   * @defaultValue `10000`
   */
  helperTimeoutMs?: number | undefined;
}

const optionsSchema = optionsObject({
  directory: v.optional(nonEmptyText),
  env: environmentOption,
  helperTimeoutMs: v.optional(timeLimit, 10_000),
});

const MAX_FILE_BYTES = 4 * 1024 * 1024;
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
  const { directory, env = process.env, helperTimeoutMs: timeoutMs } = readOption(optionsSchema, options);
  const snapshots = new ExpiringCache<Snapshot>(FILE_LIFETIME_MS);
  const answers = new ExpiringCache<Credential[]>(HELPER_LIFETIME_MS);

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

  return withSource('docker', async (request) => {
    const { registry } = request;
    // Files are cheap to read, so they are read again whenever `maxAgeMs` is given.
    const maxAgeMs = request.maxAgeMs === undefined ? undefined : 0;
    const snapshot = await snapshots.get('', { maxAgeMs }, readSnapshot);
    const collector = new LoginCollector();

    const { DOCKER_AUTH_CONFIG: variable } = env;
    try {
      const config = variable ? parseConfig(variable.trim(), 'DOCKER_AUTH_CONFIG') : undefined;
      if (config) addStored(collector, { ...config, format: 'docker' }, request);
    } catch (error) {
      collector.fail(error);
    }
    for (const file of snapshot.files) {
      try {
        if (file.status === 'rejected') throw file.reason;
        const helper = chooseHelper(file.value, registry);
        if (!helper) addStored(collector, file.value, request);
        // A helper may prompt, so it runs only when it is needed.
        const logins = helper && collector.isEmpty ? await ask(helper, request) : [];
        collector.add(() => logins);
      } catch (error) {
        collector.fail(error);
      }
    }
    if (snapshot.defaultHelper && collector.isEmpty) {
      // The user did not choose this helper, and on a server it has no keychain. So its failure is not reported.
      const logins = await ask({ name: snapshot.defaultHelper, key: dockerKey(registry) }, request).catch(() => []);
      request.signal?.throwIfAborted();
      collector.add(() => logins);
    }
    return collector.logins();
  });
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

/** A file that does not exist reads as an empty one. */
async function readLoginFile({ path, format, optional }: LoginFile): Promise<LoginConfig> {
  const bytes = await readSmallFile(path, MAX_FILE_BYTES).catch((error: unknown) => {
    const code = systemCode(error) ?? 'unknown error';
    if (code === 'ENOENT' || code === 'ENOTDIR' || (optional === true && code === 'EACCES')) return Buffer.alloc(0);
    throw brokenConfig(path, code === 'EISDIR' ? 'it is a folder' : `it cannot be read (${code})`);
  });
  if (!bytes) throw brokenConfig(path, 'it is larger than 4 MiB');
  // The decoder's library is slow to load, and many machines have no such file.
  const text = bytes.length > 0 ? (await import('../../util/saved-text.js')).decodeFile(bytes) : '';
  if (text === undefined || text.includes('\0')) throw brokenConfig(path, 'it is not saved as UTF-8');
  return parseConfig(text, path, format === 'legacy');
}

function isBlankDockerConfig({ format, auths, credHelpers, credsStore }: StoredConfig): boolean {
  return format === 'docker' && auths.length === 0 && credHelpers.length === 0 && credsStore === '';
}

/** As in Docker, a helper replaces the file's own entries, and an empty `credHelpers` value selects the file. */
function chooseHelper(config: StoredConfig, registry: string): HelperChoice | undefined {
  const [key, name] = entriesForHost(config.credHelpers, registry)[0] ?? [dockerKey(registry), config.credsStore];
  if (name === '' || name === null) return undefined;
  if (!isHelperName(name)) throw brokenConfig(config.origin, `the helper for ${registry} is not a plain program name`);
  // Podman stores Docker Hub as `docker.io`. Any other key is replaced by Docker's own, since it may hold a secret.
  return { name, key: key === registry ? key : dockerKey(registry) };
}

function addStored(collector: LoginCollector, config: StoredConfig, { registry, repository }: CredentialRequest): void {
  const fitting = entriesFor(config.auths, registry, repository);
  // Docker ignores the path in a key, so any entry for the host is used when none fits the repository.
  const entries = config.format === 'podman' || fitting.length > 0 ? fitting : entriesForHost(config.auths, registry);
  for (const [, entry] of entries) collector.add(() => readEntry(entry, config.origin, registry));
}

// A failure is kept long enough to serve a whole batch of images, and short enough that a repair is soon noticed.
const FAILURE_LIFETIME_MS = 5000;

interface Outcome<T> {
  result: Promise<T>;
  at: number;
  lifetimeMs: number;
}

/** Remembers the outcome of slow work by key, and lets concurrent callers share one run. */
class ExpiringCache<T> {
  readonly #outcomes = new Map<string, Outcome<T>>();
  readonly #running = new SharedWork<T>();

  constructor(private readonly lifetimeMs: number) {}

  async get(
    key: string,
    { signal, maxAgeMs = Infinity }: { signal?: Signal | undefined; maxAgeMs?: number | undefined },
    work: (signal: Signal) => Promise<T>,
  ): Promise<T> {
    signal?.throwIfAborted();
    const known = this.#outcomes.get(key);
    if (known && performance.now() - known.at < Math.min(maxAgeMs, known.lifetimeMs)) return known.result;
    return this.#running.run(key, signal, (shared) => this.#remember(key, work(shared), shared));
  }

  async #remember(key: string, result: Promise<T>, signal: Signal): Promise<T> {
    const lifetimeMs = await result.then(
      () => this.lifetimeMs,
      () => Math.min(this.lifetimeMs, FAILURE_LIFETIME_MS),
    );
    const at = performance.now();
    for (const [other, outcome] of this.#outcomes) {
      if (at - outcome.at >= outcome.lifetimeMs) this.#outcomes.delete(other);
    }
    if (!signal.aborted) this.#outcomes.set(key, { result, at, lifetimeMs });
    return result;
  }
}
