import { homedir } from 'node:os';
import { dirname, resolve } from 'node:path';
import { type FieldPath, invalidOption, PlacementError } from '../errors.js';
import { parseDocuments } from '../files/yaml/parse.js';
import { readSource, type SourceText } from '../files/yaml/source-text.js';
import { refuseCustomTags, repeatedKeyError } from '../files/yaml/syntax-error.js';
import { type Document, offsetOf } from '../files/yaml/tree.js';
import type { RuntimeClassLike } from '../schedulers/kubernetes/runtime-class.js';
import type { RegistryClientOptions } from '../sources/registry/options.js';
import { type Fields, isFields, isList, valueAt } from '../util/data.js';
import { applyEdits, type Edit } from '../util/edits.js';
import { readOption } from '../util/options.js';
import { pauser } from '../util/pause.js';
import {
  checkKey,
  CLIENT_KEYS,
  commandKeysSchema,
  type Config,
  needsTrust,
  NO_CONFIG,
  PLACING_KEYS,
} from './config-keys.js';
import { readInput } from './input.js';
import { CommandError } from './terminal.js';

const MAX_CONFIG_MIB = 1;

/** Where a mapping of options is. */
export interface OptionsText {
  source: SourceText;
  document: Document;
  path: FieldPath;
}

/** Reads a configuration file. Unless `--config` named it, it may hold only placing options. */
export async function readConfigFile(path: string, isNamed: boolean, signal: AbortSignal): Promise<Config> {
  // Reading a named pipe in a stranger's checkout would wait for ever.
  const { bytes, filename } = await readInput(path, signal, { maxMiB: MAX_CONFIG_MIB, regularOnly: !isNamed });
  const source = readSource(bytes, filename);
  const documents: Document[] = [];
  for await (const one of parseDocuments(source, pauser(signal))) if (one.root.value !== null) documents.push(one);
  const [document, second] = documents;
  if (second) throw source.error('INVALID_OPTION', second.root.start, 'Only one document is allowed. Remove the ---.');
  if (document?.repeatedKey) throw repeatedKeyError(source, document.repeatedKey);
  if (!document) return NO_CONFIG;
  refuseCustomTags(source, document);
  const advice = `Without that flag, the file may hold only placing options. If you trust it, pass --config ${filename}.`;
  return readConfig({ source, document, path: [] }, isNamed ? { folder: dirname(path), signal } : { advice });
}

/** Trusted options may name files, relative to `folder`. Untrusted ones are refused if they do, with `advice`. */
export type Trust = { folder: string; signal: AbortSignal } | { advice: string };

export async function readConfig({ source, document, path }: OptionsText, trust: Trust): Promise<Config> {
  const fault = (keys: FieldPath, message: string): PlacementError =>
    source.error('INVALID_OPTION', offsetOf(document.root, [...path, ...keys]), message);
  const written = valueAt(document.root.value, path) ?? {};
  if (!isFields(written)) throw fault([], 'The options must be a mapping, with lines such as `pin: true`.');

  const options = new Map<string, unknown>();
  const errors: PlacementError[] = [];
  for (const [key, value] of Object.entries(written)) {
    try {
      if ('advice' in trust && needsTrust(key, value))
        throw invalidOption(`\`${key}\` needs --config. ${trust.advice}`);
      if (value === null) {
        // If the key is misspelled too, that is the better thing to say.
        checkKey(key, undefined);
        throw invalidOption(`\`${key}\` has no value. Give it one, or remove it.`);
      }
      options.set(key, key === 'hosts' && 'folder' in trust ? await withCertificates(value, trust) : value);
      checkKey(key, options.get(key));
    } catch (error) {
      if (!(error instanceof PlacementError || error instanceof CommandError)) throw error;
      errors.push(fault((error instanceof PlacementError ? error.option : undefined) ?? [key], error.message));
    }
  }
  if (errors.length > 0) throw new AggregateError(errors);
  return toConfig(Object.fromEntries(options), 'folder' in trust ? trust.folder : '');
}

/** The library takes the content of a certificate or a key. The file may give its path instead. */
async function withCertificates(
  hosts: unknown,
  { folder, signal }: { folder: string; signal: AbortSignal },
): Promise<unknown> {
  const read = async (value: unknown): Promise<unknown> => {
    if (isList(value)) return Promise.all(value.map(read));
    // Text of several lines is content. It must not show in an error as a path, since it may be a key.
    if (typeof value !== 'string' || /\n|-----|^.{300}/.test(value)) return value;
    return (await readInput(pathFrom(folder, value), signal, { maxMiB: MAX_CONFIG_MIB })).bytes;
  };
  const edits: Edit[] = [];
  for (const host of isFields(hosts) ? Object.keys(hosts) : []) {
    for (const path of ['ca', 'cert', 'key'].map((field) => [host, field])) {
      edits.push({ path, value: await read(valueAt(hosts, path)) });
    }
  }
  return applyEdits(hosts, edits);
}

/** No shell has expanded the `~` of a path in a file. */
function pathFrom(folder: string, path: string): string {
  return path.startsWith('~/') ? resolve(homedir(), path.slice(2)) : resolve(folder, path);
}

function toConfig(options: Fields, folder: string): Config {
  const inFolder = (path: string): string => pathFrom(folder, path);
  const only = (keys: readonly string[]): Fields =>
    Object.fromEntries(Object.entries(options).filter(([key]) => keys.includes(key)));
  const { sources, credentials, runtimeClasses, previous, nodes, env, ...others } = readOption(
    commandKeysSchema,
    options,
  );
  const client: RegistryClientOptions = only(CLIENT_KEYS);
  const { registryConfig, cache } = client;
  const classFiles = runtimeClasses?.filter((item) => typeof item === 'string');
  return {
    keys: Object.keys(options),
    placing: {
      ...only(PLACING_KEYS),
      runtimeClasses: runtimeClasses?.filter(isFields) as RuntimeClassLike[] | undefined,
    },
    client: {
      ...client,
      registryConfig: registryConfig && [registryConfig].flat().map(inFolder),
      cache: { ...cache, directory: cache?.directory && inFolder(cache.directory) },
    },
    sources: sources?.map((entry) =>
      typeof entry === 'string' ? entry : { ...entry, archive: entry.archive.map(inFolder) },
    ),
    credentials: credentials?.map((item) => (typeof item === 'string' ? inFolder(item) : item)),
    env: env && Object.fromEntries(env),
    flags: {
      runtimeClasses: classFiles?.map(inFolder),
      previous: previous?.map(inFolder),
      nodes: nodes?.map(inFolder),
      cluster: others.cluster,
      namespace: others.namespace,
      stack: others.stack,
      target: others.target,
      deadline: others.deadlineMs,
      enforce: others.enforce,
    },
  };
}
