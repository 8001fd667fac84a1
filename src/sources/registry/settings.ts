import * as v from 'valibot';
import { invalidOption } from '../../errors.js';
import type { ConnectOptions } from '../../http/connect.js';
import type { HttpDispatcher } from '../../http/dispatcher.js';
import type { HostSettings } from '../../http/send.js';
import {
  canonicalHost,
  DOCKER_HUB,
  HUB_API,
  type ImageReference,
  isRegistryHost,
  normalizeRegistry,
  tryParseReference,
} from '../../image/reference.js';
import { MAX_TIMER_MS } from '../../util/abort.js';
import { portOf } from '../../util/address.js';
import { getIn } from '../../util/data.js';
import {
  callbackOption,
  flagOption,
  hasMethods,
  ignoringFailures,
  keyedBy,
  nonEmptyText,
  oneOrMore,
  optionsObject,
  parsedBy,
  readOption,
  satisfying,
  type Schema,
  wholeNumberFrom,
} from '../../util/options.js';
import { readCertificates, readPrivateKey } from '../../util/pem.js';
import { withCertsFolders } from '../config/paths.js';
import { type EndpointConfig, originEndpoint } from '../config/route.js';
import { dockerCredentials } from '../credentials/docker.js';
import type { CredentialProvider } from '../credentials/provider.js';
import type { Emit, RegistryClientOptions } from './options.js';

/** The options, checked and with their defaults. */
export interface RegistrySettings extends Omit<v.InferOutput<typeof optionsSchema>, 'hosts'>, ConnectOptions {
  hosts: HostsOption;
  emit: Emit | undefined;
}

const DEFAULT_CONCURRENCY = 64;

const duration = (least: number, most: number): Schema<number> =>
  satisfying((ms) => typeof ms === 'number' && ms >= least && ms <= most, `from ${least} to ${most} milliseconds`);

const isAsciiLine = (text: unknown): boolean => typeof text === 'string' && /^[\x20-\x7e]+$/.test(text);

/** The content of a PEM or DER file. `read` returns '' if the content holds no `thing`. */
const fileContent = (thing: string, read: (content: string | Uint8Array) => string): Schema<string> =>
  v.lazy((given) =>
    v.pipe(
      v.unknown(),
      v.transform((value) => (typeof value === 'string' || value instanceof Uint8Array ? read(value) : '')),
      v.nonEmpty(
        `holds no ${thing}${given instanceof Uint8Array ? '' : '. Give the content of the file, not its path'}`,
      ),
    ),
  );
const certificates = fileContent('valid certificate', (content) => readCertificates(content).join(''));
const privateKey = fileContent('PEM private key', readPrivateKey);

const hostSchema = v.pipe(
  v.custom<unknown>((host) => !getIn(host, ['cert']) === !getIn(host, ['key']), 'needs both `cert` and `key`'),
  optionsObject({
    plainHttp: flagOption,
    insecure: flagOption,
    ca: v.optional(oneOrMore(certificates)),
    cert: v.optional(certificates),
    key: v.optional(privateKey),
    mirrors: v.optional(v.array(parsedBy(parseMirror), 'must be a list')),
    mirrorsOnly: flagOption,
    http2: flagOption,
  }),
);
const hostName = v.custom<string>(
  (name) => name === '*' || isRegistryHost(String(name)),
  "must have host[:port] alone, or '*', as each key",
);
const hostsSchema = keyedBy(hostName, v.optional(hostSchema, {}), 'a plain object');

const providersSchema = satisfying<CredentialProvider | CredentialProvider[]>(
  (providers) => [providers].flat().every((provider) => typeof provider === 'function'),
  "a function or a list of them. For a fixed login, use staticCredentials({ 'host': login })",
);

/** The schema of each option of a client. The configuration file takes its keys from here. */
export const CLIENT_OPTIONS = {
  credentials: v.optional(providersSchema),
  hosts: v.optional(hostsSchema, {}),
  registryConfig: v.optional(oneOrMore(nonEmptyText), []),
  cache: v.optional(
    optionsObject({
      maxBytes: v.optional(wholeNumberFrom(0), 32 * 2 ** 20),
      tagTtlMs: v.optional(duration(0, Infinity), 0),
      directory: v.optional(nonEmptyText),
      staleIfErrorMs: v.optional(duration(0, Infinity), 0),
    }),
    {},
  ),
  timeoutMs: v.optional(duration(1, MAX_TIMER_MS), 15_000),
  retries: v.optional(wholeNumberFrom(0), 2),
  concurrency: v.optional(wholeNumberFrom(1)),
  allowLocalHosts: v.optional(v.boolean('must be true or false'), true),
  dispatcher: v.optional(satisfying<HttpDispatcher>(hasMethods('request'), 'like an undici Agent, with `request`')),
  userAgent: v.optional(satisfying<string>(isAsciiLine, 'one line of ASCII text'), 'image-placement'),
  onEvent: callbackOption,
} satisfies Record<keyof RegistryClientOptions, v.GenericSchema>;
const optionsSchema = optionsObject(CLIENT_OPTIONS);

export function readRegistrySettings(options: RegistryClientOptions): RegistrySettings {
  const given = readOption(optionsSchema, options);
  const hosts = new HostsOption(given.hosts);
  const emit = given.onEvent && ignoringFailures(given.onEvent);
  const env = { ...process.env };
  return {
    ...given,
    hosts,
    emit,
    maxConnections: given.concurrency ?? DEFAULT_CONCURRENCY,
    env,
    settingsFor: (url) => hosts.settingsForUrl(url),
    findCertificates: (url, settings) => withCertsFolders(url, settings, env),
    onRequest: emit && ((report) => emit({ type: 'request', ...report })),
  };
}

export function readProviders(credentials: unknown = dockerCredentials()): CredentialProvider[] {
  return [readOption(providersSchema, credentials, 'credentials')].flat();
}

export interface Mirror {
  host: string;
  /** Empty, or ending in a slash. */
  prefix: string;
  scheme: string | undefined;
}

/** The `hosts` option. For each setting, a host's own entry wins, then the registry configuration, then `'*'`. */
class HostsOption {
  /** By the host in the URL. */
  readonly #settings = new Map<string, HostSettings>();
  readonly #routes = new Map<string, { mirrors: Mirror[] | undefined; mirrorsOnly: boolean | undefined }>();

  constructor(given: v.InferOutput<typeof hostsSchema>) {
    const add = (host: string, settings: HostSettings): unknown =>
      this.#settings.set(apiHost(host), mergeSettings(this.#settings.get(apiHost(host)), settings));
    for (const [name, { mirrors, mirrorsOnly, ca = [], ...settings }] of given) {
      add(normalizeRegistry(name), { ...settings, ca, isNamed: name === '*' ? undefined : true });
      const earlier = this.#routes.get(routeKey(name));
      this.#routes.set(routeKey(name), {
        mirrors: mirrors ?? earlier?.mirrors,
        mirrorsOnly: mirrorsOnly ?? earlier?.mirrorsOnly,
      });
    }
    const mirrors = [...this.#routes.values()].flatMap((route) => route.mirrors ?? []);
    for (const { host, scheme } of mirrors) if (scheme === 'http') add(host, { plainHttp: true });
  }

  /** `configured` is what a registry configuration, or a mirror's URL, says about the host. */
  settingsFor(host: string, configured?: HostSettings): HostSettings {
    // An entry for host:443 is for HTTPS, so it does not turn the plain name to HTTP.
    const withPort = { ...this.#settings.get(`${apiHost(host)}:443`), plainHttp: undefined };
    return mergeSettings(this.#settings.get('*'), configured, this.#settings.get(apiHost(host)) ?? withPort);
  }

  /** For a token service, storage or a proxy. */
  settingsForUrl(url: URL): HostSettings {
    return mergeSettings(
      this.#settings.get('*'),
      this.#settings.get(url.host) ?? this.#settings.get(`${url.hostname}:${portOf(url)}`),
    );
  }

  /** The mirrors that this option gives a registry, if it gives any. */
  mirrorsOf(registry: string): readonly Mirror[] | undefined {
    return this.#routes.get(routeKey(registry))?.mirrors ?? this.#routes.get('*')?.mirrors;
  }

  /** The key under which `mirrorsOnly` was set for a registry, for messages. */
  mirrorsOnlyKey(registry: string): string {
    return this.#routes.get(routeKey(registry))?.mirrorsOnly ? registry : '*';
  }

  /**
   * Whether `mirrorsOnly` forbids a request to `host` for an image of `registry`. Under `'*'` it forbids only the image's
   * own registry, since a mirror may redirect to its storage.
   */
  rulesOut(host: string, registry: string): boolean {
    const isOrigin = routeKey(host) === routeKey(registry);
    return (isOrigin ? this.#mirrorsOnly(registry) : this.#routes.get(routeKey(host))?.mirrorsOnly) === true;
  }

  #mirrorsOnly(registry: string): boolean | undefined {
    const own = this.#routes.get(routeKey(registry));
    // A host with `mirrors: []` has opted out of the mirrors under '*', so it must be asked itself.
    return own?.mirrorsOnly ?? (own?.mirrors?.length === 0 ? undefined : this.#routes.get('*')?.mirrorsOnly);
  }

  /**
   * Applies `mirrors` and `mirrorsOnly` to the endpoints that a registry configuration gives, if one does. A mirror keeps
   * the login and the settings of any `known` endpoint on its host.
   */
  endpointsFor(
    reference: ImageReference,
    configured = [originEndpoint(reference)],
    known: readonly EndpointConfig[] = [],
  ): EndpointConfig[] {
    const { registry, repository } = reference;
    const mirrors = this.mirrorsOf(registry)?.map(({ host, prefix, scheme }): EndpointConfig => {
      const same = known.find((endpoint) => endpoint.host === host);
      const isHttp = same?.settings?.plainHttp ?? this.#settings.get('*')?.plainHttp;
      const settings = scheme === 'https' && isHttp ? { ...same?.settings, plainHttp: false } : same?.settings;
      const place = {
        host,
        apiPath: '/v2',
        repository: prefix + repository,
        tag: undefined,
        ns: canonicalHost(registry),
      };
      return { ...same, ...place, isMirror: true, settings };
    });
    const endpoints = mirrors ? [...mirrors, ...configured.filter(({ isMirror }) => !isMirror)] : configured;
    const isBlocked = endpoints.every(({ isMirror }) => isMirror);
    if (isBlocked && this.#mirrorsOnly(registry) === false) return [...endpoints, originEndpoint(reference)];
    return endpoints.filter(({ isMirror, host }) => isMirror || !this.rulesOut(host, registry));
  }
}

/** One key for all the spellings of a host, so that no spelling bypasses its mirrors. */
function routeKey(host: string): string {
  return canonicalHost(host.replace(/\.?(?::443)?$/, ''));
}

export function apiHost(registry: string): string {
  return registry === DOCKER_HUB ? HUB_API : registry;
}

/** Later settings win where they are set. The lists of CAs are joined. */
function mergeSettings(...all: (HostSettings | undefined)[]): HostSettings {
  const entries = all.flatMap((settings) => Object.entries(settings ?? {})).filter(([, value]) => value !== undefined);
  return { ...Object.fromEntries(entries), ca: all.flatMap((settings) => settings?.ca ?? []) };
}

function parseMirror(value: unknown): Mirror {
  const parts =
    typeof value === 'string' ? /^(?:(https?):\/\/)?([^/]+)(?:\/v2(?=\/|$))?(?:\/(.*?))?\/?$/i.exec(value) : null;
  const [, scheme, host = '', path] = parts ?? [];
  const prefix = path ? `${path}/` : '';
  if (!isRegistryHost(host) || !tryParseReference(`localhost/${prefix}name`)) {
    throw invalidOption('Write [http[s]://]host[:port][/repository-prefix], with no login.');
  }
  return { host: normalizeRegistry(host), prefix, scheme: scheme?.toLowerCase() };
}
