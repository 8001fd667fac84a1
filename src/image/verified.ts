import { type ErrorCode, PlacementError } from '../errors.js';
import { isList, uniqueBy } from '../util/data.js';
import { isUnusable, movedPlatform } from './finding.js';
import { formatPlatform, type Platform } from './platform.js';
import { type ImageManifest, platformsOf, type ResolvedImage } from './source.js';
import type { VerifySettings } from './verify-option.js';

// What the findings in an answer mean for those who use it.

/** The error for an image that has no usable entry. It keeps the answer, which an override or a spec may still use. */
export class UnusableImageError extends PlacementError {
  constructor(
    code: ErrorCode,
    message: string,
    image: string,
    readonly answer: ResolvedImage,
  ) {
    super(code, message, { image });
  }
}

/** The answer itself, or the one behind an {@link UnusableImageError}, also from another copy of this package. */
export function answerIn(answer: ResolvedImage | PlacementError): ResolvedImage | undefined {
  return answer instanceof PlacementError ? (answer as Partial<UnusableImageError>).answer : answer;
}

/** Says which entries of an image are missing or mislabelled. */
export function faultMessages({ warnings }: Pick<ResolvedImage, 'warnings'>): string[] {
  return warnings.flatMap(({ code, message }) =>
    code === 'PLATFORM_ABSENT' || code === 'PLATFORM_MISLABELLED' ? message : [],
  );
}

export function unusableImage(answer: ResolvedImage, image: string): UnusableImageError {
  const isWrong = answer.manifests.some(({ finding }) => finding?.verdict === 'wrong');
  const message = [`${image} has no platform that a node can run.`, ...faultMessages(answer)].join(' ');
  return new UnusableImageError(isWrong ? 'NOT_AN_IMAGE' : 'NOT_FOUND', message, image, answer);
}

/** The platforms of the entries that verifying has taken out of the answer's `platforms`. */
export function unusablePlatforms({ manifests, platforms }: ResolvedImage): Platform[] {
  const unusable = (isList(manifests) ? manifests : []).filter(({ finding }) => isUnusable(finding));
  return platformsOf(unusable).filter(
    (one) => !platforms.some((other) => formatPlatform(other) === formatPlatform(one)),
  );
}

/** Adds a warning if the answer was not checked to this level, and does not say so itself. */
export function warnIfUnchecked(answer: ResolvedImage, level: VerifySettings['level'], image: string): ResolvedImage {
  const { verified, warnings, source } = answer;
  if (!level || verified === level || verified === 'content' || isUnverified(answer)) return answer;
  const message = `${image} was not verified: the answer from ${source} is not checked to the level '${level}'. Resolve it with \`verify\`, from a registry or an archive.`;
  return { ...answer, warnings: [...warnings, { code: 'UNVERIFIED', message, image }] };
}

function isUnverified({ warnings }: ResolvedImage): boolean {
  return warnings.some(({ code }) => code === 'UNVERIFIED');
}

/** Whether a check ended early, so that another run might rule out more. One that found no program would not. */
export function isUnfinished(answer: ResolvedImage): boolean {
  if (!isUnverified(answer)) return false;
  const verdicts = (isList(answer.manifests) ? answer.manifests : []).map(({ finding }) => finding?.verdict);
  return verdicts.includes('unfinished') || !verdicts.includes('unknown');
}

/** The platforms that these entries can be run on. Of two entries for one platform, a node pulls the first. */
export function usablePlatforms(manifests: readonly ImageManifest[], offersAbsent = false): Platform[] {
  return uniqueBy(manifests, ({ platform }) => formatPlatform(platform)).flatMap(({ platform, finding }) => {
    const isOffered = !isUnusable(finding) || (offersAbsent && finding?.verdict === 'absent');
    return movedPlatform(finding) ?? (isOffered ? platform : []);
  });
}
