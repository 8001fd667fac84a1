import { lstat } from 'node:fs/promises';
import type { Command } from 'commander';
import { invalidOption, isAboutInput } from '../errors.js';
import { withDefaults } from '../util/data.js';
import { type Config, NO_CONFIG } from './config-keys.js';
import { nonEmpty } from './flags.js';
import { type CommandContext, CommandError } from './terminal.js';

const CONFIG_NAMES = ['image-placement.config.yaml', 'image-placement.config.yml'];

export interface ConfigFlags {
  config?: string | false;
}

/** The flags of a command, and the configuration, which sets what the flags do not. */
export type Configured<F = unknown> = F & { configured: Config };

export function addConfigFlags(command: Command): void {
  command
    .optionsGroup('Configuration:')
    .option('--config <file>', `options by their library names (default: ./${CONFIG_NAMES[0]})`, nonEmpty)
    .option('--no-config', 'read no configuration file');
}

/** Fills in `own` from the configuration. Two fallbacks are not merged, since nobody asked for the mix. */
export function withConfigured<T extends Config['placing']>(own: T, configured: Config['placing']): T {
  return withDefaults(own, own.fallback === undefined ? configured : { ...configured, fallback: undefined });
}

/** Finds and reads the configuration file. `readFirst` gives options that win over the file's. */
export async function withConfig<F extends ConfigFlags>(
  flags: F,
  { terminal, signal }: CommandContext,
  readFirst?: () => Promise<Config>,
): Promise<Configured<F>> {
  if (flags.config === '-') throw new CommandError('--config needs a file, not standard input.', 2);
  const path = flags.config ?? (await findConfigFile());
  const ofFile = path
    ? await (await import('./config-file.js')).readConfigFile(path, path === flags.config, signal).catch(asWrongUse)
    : NO_CONFIG;
  if (path && path !== flags.config) terminal.note(`Using ${path}: ${ofFile.keys.join(', ') || 'it is empty'}.`);
  const { keys, placing } = (await readFirst?.()) ?? NO_CONFIG;
  const configured = { ...ofFile, keys: [...keys, ...ofFile.keys], placing: withConfigured(placing, ofFile.placing) };

  terminal.nameFlagsExcept(configured.keys);
  return { ...withDefaults(flags, configured.flags), configured };
}

async function findConfigFile(): Promise<string | undefined> {
  const found = await Promise.all(CONFIG_NAMES.map((name) => lstat(name).catch(() => undefined)));
  const [first, second] = CONFIG_NAMES.filter((_, at) => found[at]);
  if (second) throw new CommandError(`Both ${CONFIG_NAMES.join(' and ')} are here. Remove one.`, 2);
  // A stranger's link could lead to a file of secrets, whose keys an error would quote.
  if (found.some((file) => file?.isSymbolicLink()))
    throw new CommandError(`${first} is a symbolic link. If you trust it, name it with --config.`, 2);
  return first;
}

/** A file of options that cannot be parsed is wrong use, as a wrong flag is. */
function asWrongUse(error: unknown): never {
  throw isAboutInput(error) ? invalidOption(error.message) : error;
}
