import { resolve } from 'node:path';
import { MAX_TIMER_MS } from '../abort.js';
import { dockerCredentials } from '../credentials/docker.js';
import type { CredentialProvider } from '../credentials/provider.js';
import { type Fields, isFields, isList } from '../data.js';
import { invalidOption } from '../errors.js';
import type { HttpDispatcher } from '../http/dispatcher.js';
import { type HostSettings, pemText, readCertificates } from '../http/trust.js';
import { checkOptions } from '../options.js';
import { DOCKER_HUB, HUB_API, isRegistryHost, normalizeRegistry, tryParseReference } from '../reference/reference.js';
import { quote } from '../text.js';
import { type Emit, harmless } from './events.js';
import type { RegistryClientOptions } from './options.js';

export interface Mirror {
  registry: string;
  /** Empty, or ending in a slash. */
  prefix: string;
}

/** The options, checked and with their defaults. */
export interface Settings {
  /** By the host in the URL. */
  hosts: Map<string, HostSettings>;
  mirrors: Map<string, Mirror[]>;
  maxBytes: number;
  tagTtlMs: number;
  directory: string | undefined;
  staleIfErrorMs: number;
  timeoutMs: number;
  retries: number;
  concurrency: number;
  dispatcher: HttpDispatcher | undefined;
  userAgent: string;
  emit: Emit | undefined;
}

export function apiHost(registry: string): string {
  return registry === DOCKER_HUB ? HUB_API : registry;
}

export function readSettings(options: RegistryClientOptions): Settings {
  const names = [
    'credentials',
    'hosts',
    'cache',
    'timeoutMs',
    'retries',
    'concurrency',
    'dispatcher',
    'userAgent',
    'onEvent',
  ];
  checkOptions('The argument of RegistryClient', options, names);
  const { dispatcher, onEvent, userAgent = 'image-placement' } = options;
  const cache = checkOptions('`cache`', options.cache ?? {}, ['maxBytes', 'tagTtlMs', 'directory', 'staleIfErrorMs']);
  const { directory } = cache;
  if (directory !== undefined && (typeof directory !== 'string' || directory === '')) {
    throw invalidOption('`cache.directory` must be the path of a folder.');
  }
  if (dispatcher !== undefined && !(isFields(dispatcher) && typeof dispatcher.request === 'function')) {
    throw invalidOption('`dispatcher` must have a `request` method, as an undici Agent does.');
  }
  if (onEvent !== undefined && typeof onEvent !== 'function') throw invalidOption('`onEvent` must be a function.');
  if (typeof userAgent !== 'string' || !/^[\x20-\x7e]+$/.test(userAgent)) {
    throw invalidOption('`userAgent` must be one line of ASCII text.');
  }
  return {
    ...readHosts(options.hosts ?? {}),
    maxBytes: count('cache.maxBytes', cache.maxBytes ?? 32 * 2 ** 20, 0),
    tagTtlMs: duration('cache.tagTtlMs', cache.tagTtlMs ?? 0, 0, Infinity),
    staleIfErrorMs: duration('cache.staleIfErrorMs', cache.staleIfErrorMs ?? 0, 0, Infinity),
    directory: directory && resolve(directory),
    timeoutMs: duration('timeoutMs', options.timeoutMs ?? 15_000, 1, MAX_TIMER_MS),
    retries: count('retries', options.retries ?? 2, 0),
    concurrency: count('concurrency', options.concurrency ?? 64, 1),
    dispatcher,
    userAgent,
    emit: onEvent && harmless(onEvent),
  };
}

export function readProviders(credentials: unknown = dockerCredentials()): CredentialProvider[] {
  const providers = isList(credentials) ? [...credentials] : [credentials];
  if (providers.every((provider) => typeof provider === 'function')) return providers as CredentialProvider[];
  throw invalidOption(
    "`credentials` must be a function or a list of them. For a fixed login, use staticCredentials({ 'host': login }).",
  );
}

function readHosts(input: unknown): Pick<Settings, 'hosts' | 'mirrors'> {
  const hosts = new Map<string, HostSettings>([[HUB_API, { alias: DOCKER_HUB }]]);
  const mirrors = new Map<string, Mirror[]>();
  const add = (registry: string, settings: HostSettings): void => {
    hosts.set(apiHost(registry), { ...hosts.get(apiHost(registry)), ...settings });
  };
  for (const [name, value = {}] of Object.entries(checkOptions('`hosts`', input))) {
    if (!isRegistryHost(name))
      throw invalidOption('Each key of `hosts` must be host[:port], with no scheme, login or path.');
    const where = `hosts[${quote(name)}]`;
    const host = checkOptions(`\`${where}\``, value, ['plainHttp', 'insecure', 'ca', 'cert', 'key', 'mirrors']);
    add(normalizeRegistry(name), readHost(where, host));
    const list = host.mirrors ?? [];
    if (!isList(list)) throw invalidOption(`\`${where}.mirrors\` must be a list.`);
    const parsed = list.map((mirror, at) => readMirror(`${where}.mirrors[${at}]`, mirror));
    for (const { registry, plainHttp } of parsed) if (plainHttp) add(registry, { plainHttp });
    mirrors.set(normalizeRegistry(name), parsed);
  }
  return { hosts, mirrors };
}

function readHost(where: string, { plainHttp, insecure, ca = [], cert, key }: Fields): HostSettings {
  for (const [name, flag] of Object.entries({ plainHttp, insecure })) {
    if (flag !== undefined && typeof flag !== 'boolean')
      throw invalidOption(`\`${where}.${name}\` must be true or false.`);
  }
  if ((cert === undefined) !== (key === undefined))
    throw invalidOption(`\`${where}\` needs both \`cert\` and \`key\`.`);
  return {
    ...(plainHttp === true && { plainHttp }),
    insecure: insecure === true,
    ca: (isList(ca) ? ca : [ca]).flatMap((item) => certificates(`${where}.ca`, item)),
    ...(cert !== undefined && {
      cert: certificates(`${where}.cert`, cert).join(''),
      key: privateKey(`${where}.key`, key),
    }),
  };
}

function certificates(name: string, value: unknown): string[] {
  const found = typeof value === 'string' || value instanceof Uint8Array ? readCertificates(value) : [];
  if (found.length > 0) return found;
  throw invalidOption(`\`${name}\` holds no valid certificate. Give the content of the file, not its path.`);
}

function privateKey(name: string, value: unknown): string {
  const pem = typeof value === 'string' || value instanceof Uint8Array ? pemText(value) : '';
  if (pem.includes('PRIVATE KEY-----')) return pem;
  throw invalidOption(`\`${name}\` holds no PEM private key. Give the content of the file, not its path.`);
}

function readMirror(name: string, value: unknown): Mirror & { plainHttp: boolean } {
  const parts =
    typeof value === 'string' ? /^(https?:\/\/)?([^/]+)(?:\/v2(?=\/|$))?(?:\/(.*?))?\/?$/i.exec(value) : null;
  const [, scheme, host = '', path] = parts ?? [];
  const prefix = path ? `${path}/` : '';
  if (!isRegistryHost(host) || !tryParseReference(`localhost/${prefix}name`)) {
    throw invalidOption(`\`${name}\` must be [http[s]://]host[:port][/repository-prefix], with no login.`);
  }
  return { registry: normalizeRegistry(host), prefix, plainHttp: scheme?.toLowerCase() === 'http://' };
}

function count(name: string, value: unknown, least: number): number {
  if (typeof value === 'number' && Number.isSafeInteger(value) && value >= least) return value;
  throw invalidOption(`\`${name}\` must be a whole number, ${least} or more.`);
}

function duration(name: string, value: unknown, least: number, most: number): number {
  if (typeof value === 'number' && value >= least && value <= most) return value;
  throw invalidOption(`\`${name}\` must be a number of milliseconds from ${least} to ${most}.`);
}
