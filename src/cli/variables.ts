import type { Command } from 'commander';
import type { Environment } from '../data.js';
import { parseEnvFile } from '../files/env-file.js';
import { readSource } from '../yaml/source-text.js';
import type { Configured } from './config/config.js';
import { each, nonEmpty } from './flag-values.js';
import { readInput } from './input.js';

export interface VariableFlags {
  vars?: string[];
}

const MAX_VARS_MIB = 1;

// The flag is not called --env-file, because Node.js would read that one too, and obey any NODE_OPTIONS in it.
export function addVariableFlags(command: Command): void {
  command.option('--vars <file>', 'variables for images, from a .env file; repeatable', each(nonEmpty));
}

/** The environment wins, as it does in Compose. Then a later file wins over an earlier one. */
export async function readVariables(
  { vars = [], configured }: Configured<VariableFlags>,
  signal: AbortSignal,
): Promise<Environment> {
  let variables: Environment = configured.env ?? {};
  for (const path of vars) {
    const { bytes, filename } = await readInput(path, signal, { maxMiB: MAX_VARS_MIB });
    variables = parseEnvFile(readSource(bytes, filename), variables, process.env);
  }
  return { ...variables, ...process.env };
}
