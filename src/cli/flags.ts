import { InvalidArgumentError } from 'commander';
import { type ErrorCode, RECOVERABLE, WARNING_CODES } from '../errors.js';
import { parseReference } from '../image/reference.js';
import { suggestName } from '../util/options.js';
import { quote } from '../util/text.js';
import { EVERY_CODE } from './flag-names.js';

const UNITS_MS: Readonly<Record<string, number>> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

export type Pair = [string, string];

/** Lets a flag be given several times. */
export function each<T>(parse: (text: string) => T | T[]): (text: string, earlier: T[] | undefined) => T[] {
  return (text, earlier = []) => earlier.concat(parse(text));
}

export function nonEmpty(text: string): string {
  if (text.trim() === '') throw new InvalidArgumentError('It is empty.');
  return text;
}

export function imageName(text: string): string {
  try {
    parseReference(text);
    return text;
  } catch (error) {
    throw new InvalidArgumentError((error as Error).message);
  }
}

/** The unit is required: a bare 500 could as well mean seconds as milliseconds. */
export function duration(text: string): number {
  if (text === '0') return 0;
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?)(ms|[smhd])$/.exec(text) ?? [];
  const unitMs = UNITS_MS[unit];
  if (!unitMs) throw new InvalidArgumentError('Write a time with its unit, such as 500ms, 30s, 5m, 12h or 7d.');
  return Math.round(Number(amount) * unitMs);
}

export function byteSize(text: string): number {
  const [, amount, prefix = ''] = /^(\d+(?:\.\d+)?)(?:([KMG])iB|B)?$/.exec(text) ?? [];
  if (!amount) throw new InvalidArgumentError('Write a size such as 512KiB, 256MiB or 2GiB.');
  return Math.round(Number(amount) * 1024 ** ['', 'K', 'M', 'G'].indexOf(prefix));
}

export function wholeNumber(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError('Write a whole number.');
  return Number(text);
}

export function commaList(text: string): string[] {
  return text.split(',').map((item) => nonEmpty(item).trim());
}

/** Splits at the first `=`. */
export function pair(example: string): (text: string) => Pair[] {
  return (text) => {
    const at = text.indexOf('=');
    if (at < 1 || at === text.length - 1) throw new InvalidArgumentError(`Write it like ${example}.`);
    return [[text.slice(0, at), text.slice(at + 1)]];
  };
}

export function fallbackCodes(text: string): ErrorCode[] {
  return commaList(text).map((given) => {
    const code = RECOVERABLE.find((known) => known === given);
    if (code) return code;
    throw new InvalidArgumentError(`No fallback covers ${quote(given)}. Use one of ${RECOVERABLE.join(', ')}.`);
  });
}

export function warningCodes(text: string): string[] {
  const codes = commaList(text);
  const wrong = codes.find((code) => code !== EVERY_CODE && !WARNING_CODES.some((known) => known === code));
  if (wrong === undefined) return codes;
  throw new InvalidArgumentError(`${quote(wrong)} is no warning code. ${suggestName(wrong, WARNING_CODES)}.`);
}

export function isListed({ code }: { code?: string | undefined }, codes: readonly string[]): boolean {
  return codes.some((listed) => listed === EVERY_CODE || listed === code);
}
