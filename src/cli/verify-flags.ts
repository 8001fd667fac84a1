import { type Command, Option } from 'commander';
import type { VerifyLevel, VerifyOption } from '../image/verify-option.js';
import { withDefaults } from '../util/data.js';
import type { Configured } from './config/config.js';
import { byteSize, duration } from './flag-values.js';
import { CommandError, type Terminal } from './terminal.js';

export interface VerifyFlags {
  verify?: VerifyLevel | false;
  verifyMaxBytes?: number;
  verifyTimeout?: number;
}

export function addVerifyFlags(command: Command): void {
  command
    .optionsGroup('Verifying:')
    .addOption(
      new Option(
        '--verify <level>',
        'check that each platform is there, or also that its program is for its CPU',
      ).choices(['present', 'content']),
    )
    .option('--no-verify', 'check nothing, also where only mirrors are asked')
    .option('--verify-max-bytes <size>', 'the most of its layers to read for one image (default: 256MiB)', byteSize)
    .option('--verify-timeout <time>', 'the limit for checking one image (default: 60s)', duration);
}

export function verifyFrom(flags: Configured<VerifyFlags>, terminal: Terminal): VerifyOption['verify'] {
  const { verifyMaxBytes: maxBytes, verifyTimeout: timeoutMs } = flags;
  const { verify } = flags.configured.placing;
  const configured = typeof verify === 'object' ? verify : { level: verify };
  const level = flags.verify ?? configured.level;
  if (level) return withDefaults({ level, maxBytes, timeoutMs, onProgress: terminal.verifyProgress }, configured);
  if ((maxBytes ?? timeoutMs) !== undefined)
    throw new CommandError('--verify-max-bytes and --verify-timeout need --verify.', 2);
  return level;
}
