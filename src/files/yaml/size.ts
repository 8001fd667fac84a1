import { PlacementError } from '../../errors.js';

const MAX_MIB = 64;

export function checkFileSize(bytes: number, filename: string | undefined, maxMiB = MAX_MIB): void {
  if (bytes <= maxMiB * 2 ** 20) return;
  const problem = `is larger than ${maxMiB} MiB, which is the limit. Split it into several files`;
  throw new PlacementError('TOO_LARGE', `${filename ?? 'The file'} ${problem}.`);
}
