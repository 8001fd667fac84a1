import { lstat } from 'node:fs/promises';
import type { Command } from 'commander';
import type { CredentialProvider } from '../../credentials/provider.js';
import { type Environment, withDefaults } from '../../data.js';
import { invalidOption, isAboutInput, nameOptionsByFlags } from '../../errors.js';
import type { FilePlacementOptions } from '../../files/options.js';
import type { VerifyOption } from '../../image/verify-option.js';
import type { RegistryClientOptions } from '../../registry/options.js';
import { FLAG_NAMES } from '../flag-names.js';
import { nonEmpty } from '../flag-values.js';
import { type CommandContext, CommandError } from '../terminal.js';
import type { SourceEntry } from './keys.js';

const CONFIG_NAMES = ['image-placement.config.yaml', 'image-placement.config.yml'];

/** What a configuration file sets. Each path is absolute. */
export interface Config {
  /** As the file spells them. */
  keys: string[];
  placing: FilePlacementOptions & VerifyOption;
  client: RegistryClientOptions;
  sources?: SourceEntry[] | undefined;
  /** A string is the path of a pull secret. */
  credentials?: (string | CredentialProvider)[] | undefined;
  env?: Environment | undefined;
  /** The options that have the same form as a flag, under that flag's name. */
  flags?: object;
}

export const NO_CONFIG: Config = { keys: [], placing: {}, client: {} };

export interface ConfigFlags {
  config?: string | false;
}

/** The flags of a command, with the configuration that applies where they are silent. */
export type Configured<F = unknown> = F & { configured: Config };

export function addConfigFlags(command: Command): void {
  command
    .optionsGroup('Configuration:')
    .option('--config <file>', `options by their library names (default: ./${CONFIG_NAMES[0]})`, nonEmpty)
    .option('--no-config', 'read no configuration file');
}

/** `readFirst` gives options that win over the file's. */
export async function withConfig<F extends ConfigFlags>(
  flags: F,
  { terminal, signal }: CommandContext,
  readFirst?: () => Promise<Config>,
): Promise<Configured<F>> {
  if (flags.config === '-') throw new CommandError('--config needs a file, not standard input.', 2);
  const path = flags.config ?? (await findConfigFile());
  // A message about the file names its keys, not flags.
  nameOptionsByFlags({});
  const ofFile = path
    ? await (await import('./read.js')).readConfigFile(path, path === flags.config, signal).catch(asWrongUse)
    : NO_CONFIG;
  if (path && path !== flags.config) terminal.note(`Using ${path}: ${ofFile.keys.join(', ') || 'it is empty'}.`);
  const { keys, placing } = (await readFirst?.()) ?? NO_CONFIG;
  const configured = { ...ofFile, keys: [...keys, ...ofFile.keys], placing: withConfigured(placing, ofFile.placing) };

  const isConfigured = (option: string): boolean => configured.keys.includes(option.replace(/\W.*/, ''));
  nameOptionsByFlags(Object.fromEntries(Object.entries(FLAG_NAMES).filter(([option]) => !isConfigured(option))));
  return { ...withDefaults(flags, configured.flags), configured };
}

/** Half of one fallback and half of another would be a rule that nobody wrote, so those are not merged. */
export function withConfigured<T extends Config['placing']>(own: T, configured: Config['placing']): T {
  return withDefaults(own, own.fallback === undefined ? configured : { ...configured, fallback: undefined });
}

async function findConfigFile(): Promise<string | undefined> {
  const found = await Promise.all(
    CONFIG_NAMES.map((name) =>
      lstat(name).then(
        () => name,
        () => [],
      ),
    ),
  );
  const [first, second] = found.flat();
  if (second) throw new CommandError(`Both ${CONFIG_NAMES.join(' and ')} are here. Remove one.`, 2);
  return first;
}

/** A file of options that cannot be parsed is wrong use, as a wrong flag is. */
function asWrongUse(error: unknown): never {
  throw isAboutInput(error) ? invalidOption(error.message) : error;
}
