import type { Command } from 'commander';
import type { FilePlacementOptions } from '../../files/options.js';
import type { VerifyOption } from '../../image/verify-option.js';
import type { CredentialProvider } from '../../sources/credentials/provider.js';
import type { RegistryClientOptions } from '../../sources/registry/options.js';
import { type Environment, withDefaults } from '../../util/data.js';
import { nonEmpty } from '../flag-values.js';
import type { SourceEntry } from './keys.js';

export const CONFIG_NAMES = ['image-placement.config.yaml', 'image-placement.config.yml'];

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
