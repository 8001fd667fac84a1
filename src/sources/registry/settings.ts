import * as v from 'valibot';
import type { ConnectOptions } from '../../http/connect.js';
import type { HttpDispatcher } from '../../http/dispatcher.js';
import { MAX_TIMER_MS } from '../../util/abort.js';
import {
  callbackOption,
  hasMethods,
  ignoringFailures,
  nonEmptyText,
  oneOrMore,
  optionsObject,
  readOption,
  satisfying,
  type Schema,
} from '../../util/options.js';
import { withCertsFolders } from '../config/certs.js';
import { dockerCredentials } from '../credentials/docker.js';
import type { CredentialProvider } from '../credentials/provider.js';
import type { Emit } from './events.js';
import { HostsOption, hostsSchema } from './hosts-option.js';
import type { RegistryClientOptions } from './options.js';

/** The options, checked and with their defaults. */
export interface RegistrySettings extends Omit<v.InferOutput<typeof optionsSchema>, 'hosts'>, ConnectOptions {
  hosts: HostsOption;
  emit: Emit | undefined;
}

const DEFAULT_CONCURRENCY = 64;

const count = (least: number): Schema<number> =>
  satisfying((value) => Number.isSafeInteger(value) && Number(value) >= least, `a whole number, ${least} or more`);
const duration = (least: number, most: number): Schema<number> =>
  satisfying((ms) => typeof ms === 'number' && ms >= least && ms <= most, `from ${least} to ${most} milliseconds`);

const isAsciiLine = (text: unknown): boolean => typeof text === 'string' && /^[\x20-\x7e]+$/.test(text);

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
      maxBytes: v.optional(count(0), 32 * 2 ** 20),
      tagTtlMs: v.optional(duration(0, Infinity), 0),
      directory: v.optional(nonEmptyText),
      staleIfErrorMs: v.optional(duration(0, Infinity), 0),
    }),
    {},
  ),
  timeoutMs: v.optional(duration(1, MAX_TIMER_MS), 15_000),
  retries: v.optional(count(0), 2),
  concurrency: v.optional(count(1)),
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
