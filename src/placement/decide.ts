import { couldNotLook, hasCode, isOutage, isRecoverable, PlacementError, withNote } from '../errors.js';
import { ANY_PLATFORM, lowestPlatform } from '../image/platform-set.js';
import { areAllWasm, isPlatform, normalizePlatform } from '../image/platform.js';
import { isSameReference } from '../image/reference.js';
import type { ImageAnswer, ResolvedImage } from '../image/source.js';
import { isPlainAmd64, levelOf, unusableImage, warnIfUnchecked } from '../image/verified.js';
import { compatibilityOf, keptAfterUnfinishedCheck } from './compatibility.js';
import {
  type Decision,
  type DecisionContext,
  type HistoryEntry,
  type ImageDecision,
  recordedEntry,
  runRules,
  type Subject,
} from './decision.js';
import { answerForUse } from './findings.js';
import {
  coversInvalidText,
  identify,
  type ImageIdentity,
  type ImageUse,
  isSameImage,
  matchesGlob,
} from './identity.js';
import { imageWarnings } from './image-warnings.js';
import { notedOverrides } from './notes.js';
import { chooseName, isDuringOutage } from './pin.js';
import { type Compatibility, narrowedBy, type Override } from './settings.js';

type Choice = Pick<ImageDecision, 'decidedBy'> & Pick<Decision, 'compatibility' | 'build'>;

export function decideImage(use: ImageUse, context: DecisionContext): Decision {
  const { image } = use;
  const { settings, history, notes } = context;
  const placeholder = overridesOf(context).find(({ glob }) => coversInvalidText(glob, image));
  if (placeholder) return decideInvalidText(use, placeholder.compatibility);

  const recordedTag = use.recordedTag ?? history.find(({ written }) => isSameReference(written, image))?.identity.tag;
  const input = identify(image, recordedTag);
  const ofInput = history.filter(({ identity }) => isSameImage(input, identity));
  const { written, digest, answer: found, warning } = chooseName(use, input, ofInput, context);
  const identity = { ...input, digest };
  const answer =
    found instanceof PlacementError
      ? found
      : answerForUse(warnIfUnchecked(found, settings.verify, image), use, notes, settings.verify === 'content');
  const earlier = [...ofInput, ...placedWithoutPin(identity, input, answer, context)];
  const subject = { use, input, meant: { ...input, digest: digest ?? input.digest }, answer, earlier };

  const choice = chooseRule(subject, context);
  const { platforms = [] } = choice.compatibility;
  const isWasm = platforms.length > 0 && areAllWasm(platforms);
  const decision = {
    use,
    // A node rejects a digest that it did not pull.
    ...(choice.build ? { written: image, identity: input, build: choice.build } : { written, identity }),
    compatibility: isWasm ? { ...choice.compatibility, platforms: undefined } : choice.compatibility,
    resolved: answer instanceof PlacementError ? undefined : answer,
    isWasm,
    outcome: outcomeOf(subject, choice),
  };
  return { ...decision, warnings: imageWarnings(decision, subject, context, warning) };
}

/** An override decides an image if one matches, and otherwise the first source that has resolved it. */
function chooseRule(subject: Subject, context: DecisionContext): Choice {
  const { use, input, meant, answer, earlier } = subject;
  if (hasCode(answer, 'DIGEST_MISMATCH')) throw answer;
  const override = overridesOf(context).find(({ glob }) => matchesGlob(glob, use.image, meant));
  if (override) return { decidedBy: 'override', compatibility: override.compatibility };

  // An image volume may mount any artifact.
  if (use.mounted && hasCode(answer, 'NOT_AN_IMAGE')) return { decidedBy: 'source', compatibility: {} };
  if (answer instanceof PlacementError) return chooseUnresolved(subject, answer, context);
  if (isDuringOutage(answer)) {
    // An archive or a stale cache may be out of date, so it does not move what runs.
    const running = earlier.find(({ compatibility }) => compatibility)?.compatibility;
    if (running) return { decidedBy: 'previous', compatibility: running };
    const isOtherImage = !input.digest && meant.digest && answer.digest && meant.digest !== answer.digest;
    if (isOtherImage) return chooseUnresolved(subject, outageIn(answer, use.image), context);
  }
  return chooseBySource(subject, answer, context);
}

/** The table "When an image does not resolve" of docs/placement.md, row by row. The first row that fits decides. */
function chooseUnresolved(
  { use, input, meant, earlier }: Subject,
  error: PlacementError,
  context: DecisionContext,
): Choice {
  if (!isRecoverable(error)) throw error;
  const { settings } = context;
  const fallback = settings.fallbackFor(use.image, error);
  const mayKeep = fallback !== 'reject';
  const build = settings.localBuilds?.get(use.image);
  // Docker Hub answers 401 for a repository that it lacks, so a local build looks like a private image.
  const isUnpushed = build && error.code === 'DENIED' && !meant.digest;
  // If the build's tasks run on other nodes too, those hold their own copies, which we cannot look at.
  const isUnseen = build?.runsElsewhere || (couldNotLook(error) && !isUnpushed);

  // 1. The live workload runs this same image, and we could not look.
  const running = earlier.find(({ compatibility }) => compatibility)?.compatibility;
  if (running && isUnseen && mayKeep) return { decidedBy: 'previous', compatibility: running };

  // 2. A pinned digest, or an image id, with our record.
  const recorded = recordedEntry(earlier)?.compatibility;
  const isPinned = input.digest !== undefined || input.tag === undefined;
  if (recorded && isPinned && mayKeep) return { decidedBy: 'previous', compatibility: recorded };

  // 3. The cluster's engine holds a build that was never pushed. In an outage, a fallback comes first.
  if (build && !(isOutage(error) && fallback))
    return { decidedBy: 'source', compatibility: { platforms: build.platforms, rules: build.rules }, build };

  // 4. The nodes never pull it.
  if (use.pullPolicy === 'Never') return chooseByFallback('unconstrained', error);

  // 5. A fallback function.
  if (typeof settings.fallback === 'function' && fallback) return chooseByFallback(fallback, error);

  // 6. We could not look, or the code is in `fallbackOn`.
  if (couldNotLook(error) || settings.fallbackOn.includes(error.code))
    return fallback ? chooseByFallback(fallback, error) : chooseBySpec(error, context);

  // 7. A mistake.
  throw withLocalBuildAdvice(error, context);
}

function chooseByFallback(fallback: Compatibility | 'unconstrained' | 'reject', error: PlacementError): Choice {
  if (fallback === 'reject') throw error;
  if (fallback === 'unconstrained') return { decidedBy: 'unconstrained', compatibility: { assumed: true } };
  return { decidedBy: 'fallback', compatibility: fallback };
}

function chooseBySpec(error: PlacementError, context: DecisionContext): Choice {
  const rules = context.own.filter(({ onlyChecks }) => !onlyChecks);
  const own = narrowedBy(rules, ANY_PLATFORM);
  // Many Helm charts set `os: linux` whatever the image is, so that alone is not enough to place by.
  if (own.length === 0 || own.some(({ os, architecture }) => os !== 'windows' && !architecture))
    throw withLocalBuildAdvice(error, context);
  const platforms = own.map((range) => lowestPlatform({ ...range, minBuild: undefined }));
  return { decidedBy: 'spec', compatibility: { platforms, assumed: true } };
}

/** A registry says the same of an image that was never pushed as of a misspelt or a private one. */
function withLocalBuildAdvice(error: PlacementError, { settings }: DecisionContext): PlacementError {
  const mayBeLocal = (error.code === 'NOT_FOUND' || error.code === 'DENIED') && error.mistake !== 'login';
  return mayBeLocal && settings.localBuildAdvice && !settings.localBuilds
    ? withNote(error, settings.localBuildAdvice)
    : error;
}

function chooseBySource({ use, earlier }: Subject, answer: ResolvedImage, context: DecisionContext): Choice {
  if (answer.platforms.length === 0) throw unusableImage(answer, use.image);
  const compatibility = compatibilityOf(use, answer, context);
  const { compatibility: before, identity } = recordedEntry(earlier) ?? {};
  const isSameDigest = answer.digest?.startsWith(identity?.digest ?? '') ?? true;
  const standing = before && isSameDigest && keptAfterUnfinishedCheck(before, compatibility, answer, runRules(context));
  return standing ? { decidedBy: 'previous', compatibility: standing } : { decidedBy: 'source', compatibility };
}

function overridesOf({ settings, notes }: DecisionContext): readonly Override[] {
  return settings.keepsLimits && notes ? [...settings.overrides, ...notedOverrides(notes)] : settings.overrides;
}

/** With `pin: 'remove'`, the earlier placement has no digest either. So in an outage we find it by its tag. */
function placedWithoutPin(
  identity: ImageIdentity,
  input: ImageIdentity,
  answer: ImageAnswer,
  { settings, history }: DecisionContext,
): HistoryEntry[] {
  // A source that still answered for this very digest knows better.
  const isUnseen = isDuringOutage(answer) && (answer instanceof PlacementError || answer.digest !== input.digest);
  return settings.pin === 'remove' && isUnseen ? history.filter((entry) => isSameImage(identity, entry.identity)) : [];
}

/** For a placeholder such as `ko://…`, which a later tool turns into an image. There is nothing to look up or pin. */
function decideInvalidText(use: ImageUse, compatibility: Compatibility): Decision {
  const { image } = use;
  const outcome: ImageDecision = { image, decidedBy: 'override', ...knownPlatforms(compatibility) };
  const identity = { name: image, tag: undefined, digest: undefined };
  return { use, written: image, identity, compatibility, outcome, warnings: [] };
}

function outcomeOf(
  { use: { image }, meant, answer }: Subject,
  { decidedBy, compatibility, build }: Choice,
): ImageDecision {
  if (build) return { image, decidedBy, source: 'Docker Engine', ...knownPlatforms(compatibility) };
  const resolved = answer instanceof PlacementError ? undefined : answer;
  const outcome: ImageDecision = { image, decidedBy };
  if (resolved && (decidedBy === 'source' || decidedBy === 'previous')) outcome.source = resolved.source;
  const digest = meant.digest ?? (decidedBy === 'previous' ? undefined : resolved?.digest);
  if (digest !== undefined) outcome.digest = digest;
  if (decidedBy === 'source' || decidedBy === 'override') Object.assign(outcome, knownPlatforms(compatibility));
  const level = compatibility.tooOld && resolved && levelOf(resolved);
  if (level && outcome.platforms)
    outcome.platforms = outcome.platforms.map((one) => (isPlainAmd64(one) ? { ...one, variant: level } : one));
  if (decidedBy === 'source') return outcome;
  if (answer instanceof PlacementError) outcome.error = answer;
  else if (isDuringOutage(answer)) outcome.error = outageIn(answer, image);
  return outcome;
}

function knownPlatforms({ platforms }: Compatibility): Pick<ImageDecision, 'platforms'> {
  // An override may name an OS or an architecture alone.
  return platforms?.every(isPlatform) ? { platforms: platforms.map(normalizePlatform) } : {};
}

/** The outage that made an archive or a stale cache answer. */
function outageIn({ outage, warnings }: ResolvedImage, image: string): PlacementError {
  const message = outage?.message ?? warnings.map((warning) => warning.message).join(' ');
  return new PlacementError(outage?.code ?? 'UNREACHABLE', message, { image });
}
