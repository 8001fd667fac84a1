import { createHash } from 'node:crypto';
import { type ErrorCode, parsePlatform, PlacementError, type ResolvedImage } from 'image-placement';
import { expect } from 'vitest';

// Answers written by hand, for the synchronous forms.

export const digestOf = (text: string) => `sha256:${createHash('sha256').update(text).digest('hex')}`;

/** A list is an index, and a string a single manifest. The digest follows from the platforms. */
export function answer(platforms: string | string[], fields: Partial<ResolvedImage> = {}): ResolvedImage {
  const list = [platforms].flat();
  return {
    reference: 'unused',
    digest: digestOf(String(platforms)),
    kind: typeof platforms === 'string' ? 'manifest' : 'index',
    platforms: list.map(parsePlatform),
    manifests: list.map((platform) => ({ platform: parsePlatform(platform), digest: digestOf(`child ${platform}`) })),
    freshness: 'live',
    source: 'registry',
    warnings: [],
    ...fields,
  };
}

export const failed = (code: ErrorCode) => new PlacementError(code, `The cause is ${code}.`);

export type Given = string | string[] | ResolvedImage | PlacementError;

const toAnswer = (given: Given) => (typeof given === 'string' || Array.isArray(given) ? answer(given) : given);

export const answers = (images: Record<string, Given>) =>
  new Map(Object.entries(images).map(([name, given]) => [name, toAnswer(given)]));

/** The same answer for every name. */
export function always(given: Given) {
  return Object.assign(new Map(), { get: () => toAnswer(given), has: () => true });
}

export const codes = ({ warnings }: { warnings: { code: string }[] }) => warnings.map(({ code }) => code);

/** The PlacementError that the work throws. Anything else fails the test. */
export function thrown(work: () => unknown): PlacementError {
  let outcome;
  try {
    outcome = work();
  } catch (error) {
    outcome = error;
  }
  expect(outcome).toBeInstanceOf(PlacementError);
  return outcome as PlacementError;
}

/** Makes any attempt to modify the value throw. */
export function frozen<T>(value: T): T {
  if (typeof value === 'object' && value !== null) Object.values(Object.freeze(value)).forEach(frozen);
  return value;
}

export const [AMD, ARM64, ARM7] = ['linux/amd64', 'linux/arm64', 'linux/arm/v7'];
export const windows = (build: number) => `windows(10.0.${build}.100)/amd64`;
