import { compareText } from '../util/data.js';

// Tags have the same shape if they differ only in the numbers of their version, as 1.9-alpine and 1.10-alpine do.

/** Numbers that dots join. Those after a dash count too, as in a date or a revision, unless they start a word or a hash. */
const NUMBERS = String.raw`\d+(?:\.\d+|[-_T]\d+(?![a-z\d]))*`;
/** A version that starts a word wins over the digits inside one, as in arm64v8-1.7.1. */
const VERSION_PATTERNS = [new RegExp(String.raw`(?<=(?:^|[-_]|\D\.)[vV]?)${NUMBERS}`), new RegExp(NUMBERS)];
/** 2021.12.16, 20240329 and a commit's hash that has only digits are no successors of 10.9.0 or 3. */
const DATE_OR_HASH = /^(?:\d{7}|(?:19|20)\d\d\D)/;

interface Version {
  tag: string;
  /** Equal for tags of the same shape. */
  shape: string;
  numbers: bigint[];
}

function versionIn(tag: string): Version | undefined {
  const match = VERSION_PATTERNS.map((pattern) => pattern.exec(tag)).find(Boolean);
  if (!match) return undefined;
  const [text] = match;
  const parts = [
    tag.slice(0, match.index),
    text.replace(/\d+/g, '#'),
    tag.slice(match.index + text.length),
    DATE_OR_HASH.test(text),
  ];
  return { tag, shape: parts.join(' '), numbers: text.split(/\D/).map(BigInt) };
}

function compareVersions(a: Version, b: Version): number {
  return a.numbers.map((number, at) => Number(number - (b.numbers[at] ?? 0n))).find(Boolean) ?? 0;
}

export function hasVersion(tag: string): boolean {
  return versionIn(tag) !== undefined;
}

/** Those of `tags` that have the shape of `tag`, newest first. */
export function sameShapeNewestFirst(tag: string, tags: readonly string[]): string[] {
  const shape = versionIn(tag)?.shape;
  const versions = tags.flatMap((other) => versionIn(other) ?? []).filter((version) => version.shape === shape);
  // Of 1.2 and 1.02, the tag in use is no worse than the other.
  const tieOrder = (a: Version, b: Version): number =>
    Number(b.tag === tag) - Number(a.tag === tag) || compareText(a.tag, b.tag);
  return versions.sort((a, b) => compareVersions(b, a) || tieOrder(a, b)).map((version) => version.tag);
}

/** Whether two tags have the same shape, and the first has the lower version. */
export function isOlder(tag: string, than: string): boolean {
  const [a, b] = [tag, than].map(versionIn);
  return a !== undefined && a.shape === b?.shape && compareVersions(a, b) < 0;
}
