import { PlacementError } from '../errors.js';
import { defaultVariant } from '../image/architecture.js';
import { admits, type PlatformRange, type PlatformSet } from '../image/platform-set.js';
import type { ImageAnswer, ResolvedImage } from '../image/source.js';
import { unusablePlatforms } from '../image/verified.js';
import { rangesOf } from './compatibility.js';
import { runRules } from './decision.js';
import { identify, matchesGlob } from './identity.js';
import { isDuringOutage } from './pin.js';
import type { Settings } from './settings.js';

// Judges an image with no spec around it, for the calls that choose a tag or a platform.

/** Those calls act on what a tag points to now, so an old answer during an outage counts as that outage. */
export function currentAnswer(answer: ImageAnswer, image: string): ImageAnswer {
  if (answer instanceof PlacementError || !isDuringOutage(answer) || identify(image).digest) return answer;
  const stale = `The registry of ${image} is down, and only an old answer is cached. Try again later.`;
  const { code, message } = answer.outage ?? { code: 'UNREACHABLE', message: stale };
  return new PlacementError(code, message, { image });
}

/** Where an image runs. An override has the last word. */
export function rangesOfImage(image: string, answer: ResolvedImage, settings: Settings): PlatformSet {
  const override = settings.overrides.find(({ glob }) => matchesGlob(glob, image, identify(image)));
  const compatibility = override?.compatibility ?? { platforms: answer.platforms, unusable: unusablePlatforms(answer) };
  return rangesOf(compatibility, runRules({ isolation: settings.isolation ?? 'process', settings }));
}

/** A platform that names no CPU level has the usual one, so an image for amd64/v3 alone does not run on `linux/amd64`. */
export function runsOn(ranges: PlatformSet, platform: PlatformRange): boolean {
  const usual = defaultVariant(platform.architecture ?? '');
  return admits(ranges, platform.variants || !usual ? platform : { ...platform, variants: [usual] });
}
