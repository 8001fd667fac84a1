import { inspect } from 'node:util';
import { formatPlatform, PlacementError, type Platform } from 'image-placement';
import { expect } from 'vitest';

export const platformsOf = ({ platforms }: { platforms: Platform[] }) => platforms.map(formatPlatform);

/** The PlacementError that the work rejects with. Anything else fails the test. */
export async function failure(work: unknown): Promise<PlacementError> {
  const outcome = await Promise.resolve(work).catch((error) => error);
  expect(outcome).toBeInstanceOf(PlacementError);
  return outcome as PlacementError;
}

/** All that a logger could print of a value, causes and hidden fields included. */
export const dump = (value: unknown) =>
  inspect(value, { depth: Infinity, showHidden: true, getters: true, maxStringLength: null, maxArrayLength: null });
