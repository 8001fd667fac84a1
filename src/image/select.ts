import { invalidOption, PlacementError } from '../errors.js';
import { isList } from '../util/data.js';
import { flagOption, optionsObject, readOption } from '../util/options.js';
import { defaultVariant } from './architecture.js';
import { movedPlatform } from './finding.js';
import { admits, preference, rangeOf, rangesRunning } from './platform-set.js';
import { formatPlatform, isPlatform, normalizePlatform, parsePlatform, type Platform } from './platform.js';
import type { ImageManifest, ResolvedImage } from './source.js';
import { unusablePlatforms } from './verified.js';
import { type Isolation, isolationOption } from './windows.js';

/**
 * How the node in {@link selectManifest} runs containers.
 * @group Resolving images
 */
export interface SelectOptions {
  /**
   * The isolation of a Windows container.
   * @defaultValue `'process'`
   */
  isolation?: Isolation | undefined;
  /**
   * If `true`, a 64-bit Linux node that has no entry of its own takes a `386` or `arm` entry.
   * @defaultValue `false`
   */
  allow32BitOn64Bit?: boolean | undefined;
}

const optionsSchema = optionsObject({ isolation: isolationOption, allow32BitOn64Bit: flagOption });

/**
 * The entry of `image.manifests` that a node would run, or `undefined` if none fits. Of several, the best is the one
 * for the node's own architecture, then the highest CPU level, then the newest Windows build, then the first. If
 * verifying found that one to be missing or mislabelled, there is none.
 * @example A complete program
 * {@includeCode ../../examples/resolve-images.ts}
 * @group Resolving images
 */
export function selectManifest(
  image: ResolvedImage,
  node: Platform | string,
  options: SelectOptions = {},
): ImageManifest | undefined {
  if (image instanceof PlacementError) throw image;
  const { manifests, platforms } = Object(image) as Partial<ResolvedImage>;
  if (!isList(manifests) || !isList(platforms)) throw invalidOption('Give a resolved image.');
  const { isolation = 'process', allow32BitOn64Bit = false } = readOption(optionsSchema, options);
  const platform = readPlatformOption(node, 'The node');
  const range = rangeOf({ ...platform, variant: platform.variant ?? defaultVariant(platform.architecture) });
  const rules = { isolation, allow32BitOn64Bit };
  const offered = new Set(image.platforms.map(formatPlatform));
  const bestFirst = (a: ImageManifest, b: ImageManifest): number => {
    const order = preference(b.platform, a.platform, platform.architecture);
    return order || Number(a.present === false) - Number(b.present === false);
  };
  const unusable = new Set(unusablePlatforms(image).map(formatPlatform));
  const [best] = image.manifests
    .map((entry) => ({ entry, ...entry, platform: movedPlatform(entry.finding) ?? entry.platform }))
    .filter((one) => offered.has(formatPlatform(one.platform)) || unusable.has(formatPlatform(one.platform)))
    .filter((one) => hasFeatures(platform, one.platform) && admits(rangesRunning(one.platform, rules), range))
    .sort(bestFirst);
  return best && offered.has(formatPlatform(best.platform)) ? best.entry : undefined;
}

/** `subject` names the value in the error. */
export function readPlatformOption(value: Platform | string, subject = 'It'): Platform {
  if (typeof value === 'string') return parsePlatform(value);
  if (isPlatform(value)) return normalizePlatform(value);
  throw invalidOption(
    `${subject} must be a platform with an \`os\` and an \`architecture\`, or text such as "linux/arm64".`,
  );
}

// Windows nodes do not report win32k, so runtimes ignore it.
function hasFeatures(node: Platform, { osFeatures = [] }: Platform): boolean {
  return osFeatures.every((feature) => feature === 'win32k' || node.osFeatures?.includes(feature));
}
