import { lstat } from 'node:fs/promises';
import { invalidOption, isAboutInput, nameOptionsByFlags } from '../../errors.js';
import { withDefaults } from '../../util/data.js';
import { FLAG_NAMES } from '../flag-names.js';
import { type CommandContext, CommandError } from '../terminal.js';
import { type Config, CONFIG_NAMES, type ConfigFlags, type Configured, NO_CONFIG, withConfigured } from './config.js';

/** Finds and reads the configuration file. `readFirst` gives options that win over the file's. */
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
