import * as v from 'valibot';
import { MAX_TIMER_MS } from '../abort.js';
import { withCertsFolders } from '../config/certs.js';
import { dockerCredentials } from '../credentials/docker.js';
import type { CredentialProvider } from '../credentials/provider.js';
import { getIn, isList } from '../data.js';
import { invalidOption } from '../errors.js';
import { portOf } from '../http/address.js';
import type { ConnectOptions } from '../http/connect.js';
import type { HttpDispatcher } from '../http/dispatcher.js';
import type { HostSettings } from '../http/send.js';
import {
  anything,
  callbackOption,
  flagOption,
  hasMethods,
  keyedBy,
  nonEmptyText,
  optionsObject,
  parsedBy,
  readOption,
  satisfying,
  type Schema,
} from '../options.js';
import { pemText, readCertificates } from '../pem.js';
import { DOCKER_HUB, HUB_API, isRegistryHost, normalizeRegistry, tryParseReference } from '../reference/reference.js';
import { type Emit, ignoringFailures } from './events.js';
import type { RegistryClientOptions } from './options.js';

export interface Mirror {
  registry: string;
  /** Empty, or ending in a slash. */
  prefix: string;
  plainHttp: boolean;
}

/** The options, checked and with their defaults. */
export interface RegistrySettings extends Omit<v.InferOutput<typeof optionsSchema>, 'hosts'>, ConnectOptions {
  /** By the host in the URL. */
  hosts: Map<string, HostSettings>;
  mirrors: Map<string, Mirror[]>;
  emit: Emit | undefined;
}

const count = (least: number): Schema<number> =>
  satisfying((value) => Number.isSafeInteger(value) && Number(value) >= least, `a whole number, ${least} or more`);
const duration = (least: number, most: number): Schema<number> =>
  satisfying((ms) => typeof ms === 'number' && ms >= least && ms <= most, `from ${least} to ${most} milliseconds`);

/** The content of a PEM or DER file. `read` gives nothing for content that is not the `thing`. */
const fileContent = (thing: string, read: (content: string | Uint8Array) => string): Schema<string> =>
  v.pipe(
    v.unknown(),
    v.transform((value) => (typeof value === 'string' || value instanceof Uint8Array ? read(value) : '')),
    v.nonEmpty(`holds no ${thing}. Give the content of the file, not its path`),
  );
const certificates = fileContent('valid certificate', (content) => readCertificates(content).join(''));
const privateKey = fileContent('PEM private key', (content) =>
  pemText(content).includes('PRIVATE KEY-----') ? pemText(content) : '',
);

const hostSchema = v.pipe(
  v.custom<unknown>((host) => !getIn(host, ['cert']) === !getIn(host, ['key']), 'needs both `cert` and `key`'),
  optionsObject({
    plainHttp: flagOption,
    insecure: flagOption,
    ca: v.optional(v.lazy((ca) => (isList(ca) ? v.array(certificates) : certificates))),
    cert: v.optional(certificates),
    key: v.optional(privateKey),
    mirrors: v.nullish(v.array(parsedBy(parseMirror), 'must be a list'), []),
  }),
);
const hostName = v.custom<string>((name) => isRegistryHost(String(name)), 'must have host[:port] alone as each key');

const isAsciiLine = (text: unknown): boolean => typeof text === 'string' && /^[\x20-\x7e]+$/.test(text);

const optionsSchema = optionsObject({
  credentials: anything,
  hosts: v.nullish(keyedBy(hostName, v.optional(hostSchema, {}), 'a plain object'), {}),
  cache: v.nullish(
    optionsObject({
      maxBytes: v.nullish(count(0), 32 * 2 ** 20),
      tagTtlMs: v.nullish(duration(0, Infinity), 0),
      directory: v.optional(nonEmptyText),
      staleIfErrorMs: v.nullish(duration(0, Infinity), 0),
    }),
    {},
  ),
  timeoutMs: v.nullish(duration(1, MAX_TIMER_MS), 15_000),
  retries: v.nullish(count(0), 2),
  concurrency: v.nullish(count(1), 64),
  dispatcher: v.optional(satisfying<HttpDispatcher>(hasMethods('request'), 'like an undici Agent, with `request`')),
  userAgent: v.optional(satisfying<string>(isAsciiLine, 'one line of ASCII text'), 'image-placement'),
  onEvent: callbackOption,
});

const providersSchema = satisfying<CredentialProvider[]>(
  (providers) => (providers as unknown[]).every((provider) => typeof provider === 'function'),
  "a function or a list of them. For a fixed login, use staticCredentials({ 'host': login })",
);

export function apiHost(registry: string): string {
  return registry === DOCKER_HUB ? HUB_API : registry;
}

export function readRegistrySettings(options: RegistryClientOptions): RegistrySettings {
  const given = readOption(optionsSchema, options);
  const hosts = new Map<string, HostSettings>();
  const mirrors = new Map<string, Mirror[]>();
  const add = (registry: string, settings: HostSettings): unknown =>
    hosts.set(apiHost(registry), { ...hosts.get(apiHost(registry)), ...settings });
  for (const [name, { mirrors: own, plainHttp, ca = [], ...rest }] of given.hosts) {
    add(normalizeRegistry(name), { ...rest, ...(plainHttp && { plainHttp }), ca: [ca].flat() });
    for (const mirror of own) if (mirror.plainHttp) add(mirror.registry, { plainHttp: true });
    mirrors.set(normalizeRegistry(name), own);
  }
  const emit = given.onEvent && ignoringFailures(given.onEvent);
  const env = { ...process.env };
  return {
    ...given,
    hosts,
    mirrors,
    emit,
    env,
    settingsFor: (url) => hosts.get(url.host) ?? hosts.get(`${url.hostname}:${portOf(url)}`) ?? {},
    findCertificates: (url, settings) => withCertsFolders(url, settings, env),
    onRequest: emit && ((report) => emit({ type: 'request', ...report })),
  };
}

export function readProviders(credentials: unknown = dockerCredentials()): CredentialProvider[] {
  return readOption(providersSchema, [credentials].flat(), 'credentials');
}

function parseMirror(value: unknown): Mirror {
  const parts =
    typeof value === 'string' ? /^(https?:\/\/)?([^/]+)(?:\/v2(?=\/|$))?(?:\/(.*?))?\/?$/i.exec(value) : null;
  const [, scheme, host = '', path] = parts ?? [];
  const prefix = path ? `${path}/` : '';
  if (!isRegistryHost(host) || !tryParseReference(`localhost/${prefix}name`)) {
    throw invalidOption('Write [http[s]://]host[:port][/repository-prefix], with no login.');
  }
  return { registry: normalizeRegistry(host), prefix, plainHttp: scheme?.toLowerCase() === 'http://' };
}
