import { compareText } from '../util/data.js';

// Tags have the same shape if they differ only in the numbers of their version, as 1.9-alpine and 1.10-alpine do.

/** Numbers that dots join. Those after a dash count too, as in a date or a revision, unless they start a word or a hash. */
const NUMBERS = String.raw`\d+(?:\.\d+|[-_T]\d+(?![a-z\d]))*`;
/** A version that starts a word wins over the digits inside one, as in arm64v8-1.7.1. */
const VERSION_PATTERNS = [new RegExp(String.raw`(?<=(?:^|[-_]|\D\.)[vV]?)${NUMBERS}`), new RegExp(NUMBERS)];
/** What counts the builds of one version, as in 1.2-r9, 1.2-ls250 and 8u412-b08. */
const BUILD_NUMBER = /(?<=^u|-(?:r|b|ls))\d+(?=$|[-_])/g;
/** A word of seven or more hex digits is a commit's hash, unless it is a date, a time or the number of a CI run. */
const HASH = /(?<![a-z\d]|\d\.)(?!(?:20\d\d[01]\d[0-3]\d+|\d{10,11}|\d{13})(?![a-z\d]))g?[\da-f]{7,}(?![a-z\d])/g;
/** 2021.12.16 and 20240329 are no successors of 10.9.0 or 3, nor of a date that is written in another way. */
const DATE = /^(?:\d{7,}|(?:19|20)\d\d(?=\D))/;

interface Version {
  tag: string;
  /** Equal for tags of the same shape. */
  shape: string;
  numbers: bigint[];
}

function versionIn(tag: string): Version | undefined {
  const withNoHash = tag.replace(HASH, (hash) => 'x'.repeat(hash.length));
  const match = VERSION_PATTERNS.map((pattern) => pattern.exec(withNoHash)).find(Boolean);
  if (!match) return undefined;
  const [text] = match;
  const suffix = tag.slice(match.index + text.length);
  const parts = [
    tag.slice(0, match.index),
    text.replace(/\d+/g, '#'),
    suffix.replace(BUILD_NUMBER, '#'),
    DATE.exec(text)?.[0].length,
  ];
  const numbers = [...text.split(/\D/), ...(suffix.match(BUILD_NUMBER) ?? [])].map(BigInt);
  return { tag, shape: parts.join(' '), numbers };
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
