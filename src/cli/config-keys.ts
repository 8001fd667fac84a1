import * as v from 'valibot';
import { PLACING_OPTIONS, readOptions } from '../api/options.js';
import type { FilePlacementOptions } from '../api/place-file.js';
import { invalidOption } from '../errors.js';
import type { VerifyOption } from '../image/verify-option.js';
import { type CredentialProvider, staticCredentials } from '../sources/credentials/provider.js';
import type { RegistryClientOptions } from '../sources/registry/options.js';
import { CLIENT_OPTIONS, readRegistrySettings } from '../sources/registry/settings.js';
import { type Environment, isFields, unique } from '../util/data.js';
import {
  flagOption,
  keyedBy,
  nonEmptyText,
  oneOrMore,
  optionsObject,
  parsedBy,
  plainObject,
  readOption,
  type Schema,
  suggestName,
} from '../util/options.js';
import { quote } from '../util/text.js';
import { ADMISSION_OPTIONS } from '../webhook/options.js';
import { FLAG_NAMES } from './flag-names.js';

// The keys of the configuration file, and the check of each. They are the library's options under their own names.

export const PLACING_KEYS = Object.keys(PLACING_OPTIONS);

/** A file cannot hold a function. */
const FUNCTION_OPTIONS = ['credentials', 'dispatcher', 'onEvent'];
export const CLIENT_KEYS = Object.keys(CLIENT_OPTIONS).filter((key) => !FUNCTION_OPTIONS.includes(key));

const paths = oneOrMore(nonEmptyText);
const pathOr = <T>(other: Schema<T>): Schema<string | T> =>
  v.lazy((given) => (typeof given === 'string' ? nonEmptyText : other));

const SOURCE_NAMES = ['registry', 'engine', 'manifestStore'] as const;
const sourceSchema = v.lazy((given) =>
  isFields(given)
    ? optionsObject({ archive: paths, name: v.optional(nonEmptyText), declared: flagOption })
    : v.picklist(SOURCE_NAMES, `must be ${SOURCE_NAMES.join(', ')}, or a mapping with \`archive\``),
);
export type SourceEntry = v.InferOutput<typeof sourceSchema>;

export const CLUSTER_NAMES = ['swarm', 'kubernetes'] as const;

/** The keys that are written in another form than the library takes, or that only some commands use. */
export const commandKeysSchema = v.object({
  sources: v.optional(v.pipe(v.array(sourceSchema, 'must be a list'), v.nonEmpty('must not be empty'))),
  credentials: v.optional(oneOrMore(pathOr(parsedBy(staticCredentials)))),
  runtimeClasses: v.optional(oneOrMore(pathOr(plainObject))),
  previous: v.optional(paths),
  nodes: v.optional(paths),
  cluster: v.optional(v.picklist(CLUSTER_NAMES, `must be ${CLUSTER_NAMES.join(' or ')}`)),
  namespace: v.optional(nonEmptyText),
  stack: v.optional(nonEmptyText),
  env: v.optional(keyedBy(v.string(), v.string('must be a string. Put it in quotes'), 'a mapping of variables')),
  target: v.optional(nonEmptyText),
  deadlineMs: ADMISSION_OPTIONS.deadlineMs,
  enforce: ADMISSION_OPTIONS.enforce,
});

const FLAGS_ALONE = [
  '--find-updates',
  '--patches',
  '--format',
  '--all',
  '--fail-on-warning',
  '--report',
  '--write',
  '--check',
  '--diff',
  '--json',
  '--verbose',
];
const ALL_KEYS = unique([...PLACING_KEYS, ...CLIENT_KEYS, ...Object.keys(commandKeysSchema.entries)]);

/** Checks one key alone, so that a file's faults are all found in one run. Certificate files must be read first. */
export function checkKey(key: string, value: unknown): void {
  const options = { [key]: value };
  if (Object.hasOwn(commandKeysSchema.entries, key)) readOption(commandKeysSchema, options);
  else if (CLIENT_KEYS.includes(key)) readRegistrySettings(options);
  else if (PLACING_KEYS.includes(key)) readOptions(options);
  else throw invalidOption(`${quote(key)} is no option. ${adviceFor(key)}.`, [key]);
}

/** People often write a flag's name as the key, such as `vars` for `env`. */
function adviceFor(key: string): string {
  const flag = `--${key.replaceAll(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
  if (FLAGS_ALONE.includes(flag)) return `Pass ${flag} on the command line`;
  const [option] = Object.entries(FLAG_NAMES).find(([, flags]) => flags.split(/,? /).includes(flag)) ?? [];
  return option ? `For ${flag}, write \`${option}\`` : suggestName(key, ALL_KEYS);
}

/** Whether a key reaches a host or a file, or sets something other than placement. */
export function needsTrust(key: string, value: unknown): boolean {
  if (key === 'runtimeClasses') return [value].flat().some((item) => typeof item === 'string');
  return ALL_KEYS.includes(key) && !PLACING_KEYS.includes(key);
}

/** What a configuration file sets. Each path is absolute. */
export interface Config {
  /** The top-level keys that the file has. */
  keys: string[];
  placing: FilePlacementOptions & VerifyOption;
  client: RegistryClientOptions;
  sources?: SourceEntry[] | undefined;
  /** A string is the path of a pull secret. */
  credentials?: (string | CredentialProvider)[] | undefined;
  env?: Environment | undefined;
  /** Defaults for flags, such as `deadline` from the key `deadlineMs`. */
  flags?: object;
}

export const NO_CONFIG: Config = { keys: [], placing: {}, client: {} };
