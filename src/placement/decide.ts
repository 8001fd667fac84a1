import { PlacementError } from '../errors.js';
import { areAllWasm, isPlatform, normalizePlatform } from '../image/platform.js';
import { isSameReference } from '../image/reference.js';
import { warnIfUnchecked } from '../image/verified.js';
import { chooseRule, failureOf } from './choose.js';
import type { Decision, DecisionContext, ImageDecision } from './decision.js';
import { coversInvalidText, identify, isSameImage } from './identity.js';
import { ignoredTag, lostByRepin, lostPlatforms, needsWasmRuntime, sourceWarnings } from './image-warnings.js';
import { isDuringOutage, pinImage, pinSettings } from './pin.js';
import type { Compatibility } from './settings.js';
import { unpinImage } from './unpin.js';
import type { ImageUse } from './use.js';
import { answerForUse } from './verified.js';

export function decideImage(use: ImageUse, context: DecisionContext): Decision {
  const { image } = use;
  const override = context.settings.overrides.find(({ glob }) => coversInvalidText(glob, image));
  if (override) return decideInvalidText(use, override.compatibility);
  const recordedTag =
    use.recordedTag ?? context.history.find(({ written }) => isSameReference(written, image))?.identity.tag;
  const input = identify(image, recordedTag);
  const earlier = context.history.filter(({ identity }) => isSameImage(input, identity));
  const running = earlier.find((entry) => entry.written !== undefined);
  const { answers, settings } = context;
  const pinning =
    settings.pin === 'remove'
      ? unpinImage(image, input, answers)
      : pinImage(image, input, running?.written, answers, pinSettings(use, settings));
  const { written, digest, answer: found, warning } = pinning;
  const answer =
    found instanceof PlacementError ? found : answerForUse(warnIfUnchecked(found, settings.verify, image), use);
  const identity = { name: input.name, tag: input.tag, digest };

  // With `pin: 'remove'`, the earlier placement has no digest either. So in an outage we find it by its tag, unless a
  // source still answered for this very digest.
  const isExact = !(answer instanceof PlacementError) && answer.digest === input.digest;
  const goesByTag = settings.pin === 'remove' && isDuringOutage(answer) && !isExact;
  const unpinned = goesByTag ? context.history.filter((entry) => isSameImage(identity, entry.identity)) : [];
  const placed = [...earlier, ...unpinned].find(
    (entry) => entry.compatibility && (!entry.isUnrecorded || isDuringOutage(answer)),
  );
  // A digest that is being removed still says which image this is.
  const meant = { ...identity, digest: digest ?? input.digest };
  const subject = { use, identity: meant, previous: placed?.compatibility, previousDigest: placed?.identity.digest };
  const { decidedBy, compatibility: chosen } = chooseRule(subject, answer, context);
  const isWasm = chosen.platforms !== undefined && areAllWasm(chosen.platforms);
  const compatibility = isWasm ? { ...chosen, platforms: undefined } : chosen;

  const resolved = answer instanceof PlacementError ? undefined : answer;
  const outcome: ImageDecision = { image, decidedBy };
  if (resolved && decidedBy === 'source') outcome.source = resolved.source;
  const knownDigest = meant.digest ?? (decidedBy === 'previous' ? undefined : resolved?.digest);
  if (knownDigest !== undefined) outcome.digest = knownDigest;
  if (decidedBy === 'source' || decidedBy === 'override') Object.assign(outcome, knownPlatforms(chosen));
  const error = decidedBy === 'source' ? undefined : failureOf(answer, image);
  if (error) outcome.error = error;

  const warnings = sourceWarnings(outcome, resolved);
  if (warning) warnings.push(warning);
  // An archive may simply hold fewer platforms than the tag has.
  if (decidedBy === 'source' && resolved?.freshness === 'live') {
    const oldDigest = input.digest ?? running?.identity.digest;
    if (subject.previous && !placed?.isUnrecorded) {
      // The digest that the spec came with still runs where it did, so the message names the new one.
      const shown = input.digest ? written : image;
      warnings.push(...lostPlatforms({ image, shown }, subject.previous, compatibility, context));
    } else if (oldDigest && digest && oldDigest !== digest)
      warnings.push(...lostByRepin(image, compatibility, context));
  }
  if (isWasm && !use.hasRuntime && !use.mounted) warnings.push(needsWasmRuntime(image));
  if (!settings.repin && settings.pin !== 'remove') warnings.push(...ignoredTag(image, input, earlier));
  return { use, written, identity, compatibility, resolved, isWasm, outcome, warnings };
}

/** A later tool turns this text into an image, so there is nothing to look up or pin. */
function decideInvalidText(use: ImageUse, compatibility: Compatibility): Decision {
  const { image } = use;
  const outcome: ImageDecision = { image, decidedBy: 'override', ...knownPlatforms(compatibility) };
  const identity = { name: image, tag: undefined, digest: undefined };
  return { use, written: image, identity, compatibility, outcome, warnings: [] };
}

function knownPlatforms({ platforms }: Compatibility): Pick<ImageDecision, 'platforms'> {
  // An override may name an OS or an architecture alone.
  return platforms?.every(isPlatform) ? { platforms: platforms.map(normalizePlatform) } : {};
}
