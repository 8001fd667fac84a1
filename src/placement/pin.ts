import { invalidOption, isOutage, isRecoverable, PlacementError, type Warning } from '../errors.js';
import { familiarName, isDigest, isSameReference, namesRegistry, splitReference } from '../image/reference.js';
import type { ImageAnswer, ImageAnswers, ResolvedImage } from '../image/source.js';
import { answerIn } from '../image/verified.js';
import { groupBy, isFields, isList, textIn, unique } from '../util/data.js';
import type { DecisionContext, HistoryEntry } from './decision.js';
import { type ImageIdentity, type ImageUse, tagToFollow, tryIdentify } from './identity.js';
import type { PlacementSettings } from './settings.js';

type Pinnable = ResolvedImage & { digest: string };

/** The image to write, and the answer that describes it. */
export interface Pinning {
  answer: ImageAnswer;
  written: string;
  /** The digest in `written`. */
  digest: string | undefined;
  warning?: Warning | undefined;
}

function isPinnable(answer: ImageAnswer | undefined, pin: PlacementSettings['pin']): answer is Pinnable {
  if (!answer || answer instanceof PlacementError || !isDigest(answer.digest)) return false;
  return answer.freshness === 'live' || (answer.freshness === 'recorded' && asksForPins(pin));
}

export function asksForPins(pin: PlacementSettings['pin'] | undefined): boolean {
  return pin === true || pin === 'digest-only';
}

/** Whether `repin` can follow this answer for a tag. */
export function movesPin(answer: ImageAnswer | undefined, pin: PlacementSettings['pin']): answer is Pinnable {
  return isPinnable(answer, pin) && !isDuringOutage(answer);
}

/** Whether a source was down and no other could say what the image is now. */
export function isDuringOutage(answer: ImageAnswer): boolean {
  if (answer instanceof PlacementError) return isOutage(answer);
  return answer.freshness === 'stale' || (answer.freshness !== 'live' && answer.outage !== undefined);
}

/** Whether we do not know what the tag points to now. */
function isUnknown(answer: ImageAnswer): boolean {
  return answer instanceof PlacementError || isDuringOutage(answer);
}

/** Chooses the name to write for an image. `earlier` has the earlier placements of the same image. */
export function chooseName(
  use: ImageUse,
  identity: ImageIdentity,
  earlier: readonly HistoryEntry[],
  context: DecisionContext,
): Pinning {
  const { image, isReadOnly, needsTag } = use;
  const { answers, settings } = context;
  if (settings.pin === 'remove') return unpinImage(image, identity, answers);
  const answer = answerFor(image, answers);
  // A spec that ran before the live one counts only if nothing better is known.
  const running = earlier.find(({ written, isPast }) => written && (!isPast || isUnknown(answer)))?.written;
  const { digest } = identity;
  if (digest && !settings.repin) {
    const isInDoubt = !asksForPins(settings.pin) && mayNotBePullable(answer, running !== undefined);
    return { answer, written: image, digest, warning: isInDoubt ? needsRegistry(image) : undefined };
  }
  if (isReadOnly) {
    // A running image would get no new pin in an outage anyway, so there is nothing to warn of then.
    const wantsPin = digest !== undefined || (asksForPins(settings.pin) && !(running && isUnknown(answer)));
    const warning = wantsPin
      ? notPinned(image, 'was not pinned: a name with a variable, or in several fields, stays as written')
      : undefined;
    return { answer, written: image, digest, warning };
  }
  const chosen = needsTag && settings.pin === 'digest-only' ? { ...settings, pin: true } : settings;
  if (digest) return repin(image, identity, answers, chosen);
  if (running !== undefined && keepsRunningName(running, answer, context)) {
    const pin = splitReference(running).digest;
    const keepsSpelling = pin !== undefined || (settings.pinsShortNames && isSameReference(running, image));
    return { answer, written: keepsSpelling ? running : image, digest: pin };
  }
  return pinImage(image, identity, answer, running, chosen);
}

/** Whether to keep the name that runs now, with or without its pin. Any other name restarts the tasks. */
function keepsRunningName(running: string, answer: ImageAnswer, context: DecisionContext): boolean {
  const { pin, repin } = context.settings;
  if (answer instanceof PlacementError || isDuringOutage(answer)) return true;
  if (pin !== 'live' && pin !== 'kept') return false;
  const { digest } = splitReference(running);
  return digest ? digest === answer.digest : !repin && !context.isReplacedAnyway();
}

/** `pin: 'remove'` cannot drop the digest of an image with a variable. */
export function keptDigestWarnings(uses: readonly ImageUse[], { pin }: PlacementSettings): Warning[] {
  return uses
    .filter(({ image, isReadOnly }) => pin === 'remove' && isReadOnly && image.includes('@'))
    .map(({ image }) => {
      const message = `${image} keeps its digest, since an image with a variable stays as written. A node that loaded it will reject the task: remove the digest yourself.`;
      return { code: 'PIN_NEEDS_REGISTRY', message, image };
    });
}

/** Adds a digest to a name that has none, if the settings say so. */
function pinImage(
  image: string,
  identity: ImageIdentity,
  answer: ImageAnswer,
  running: string | undefined,
  settings: PlacementSettings,
): Pinning {
  const { pin } = settings;
  const unpinned = { answer, written: image, digest: undefined };
  if (pin === false || pin === 'kept') return unpinned;
  if (identity.tag !== undefined && isPinnable(answer, pin))
    return pinned(image, identity, answer, pin === 'digest-only', running, settings);
  if (pin !== 'live') return { ...unpinned, warning: notPinned(image, `was not pinned: ${whyUnpinnable(answer)}`) };
  const text = `loses its pin, so its tasks restart and each node must have it under that name: ${whyUnpinnable(answer)}`;
  return running?.includes('@') ? { ...unpinned, warning: notPinned(image, text) } : unpinned;
}

/**
 * Whether only an offline source knows a digest. Two such cases have their own warnings: an engine's answer, and an
 * image that keeps its placement in an outage.
 */
function mayNotBePullable(answer: ImageAnswer, wasPlaced: boolean): boolean {
  if (!isOffline(answer) || (wasPlaced && isDuringOutage(answer))) return false;
  return !answer.warnings.some(({ code }) => code === 'LOCAL_IMAGE');
}

function isOffline(answer: ImageAnswer | undefined): answer is ResolvedImage {
  return !(answer instanceof PlacementError) && answer?.freshness === 'recorded';
}

function needsRegistry(image: string): Warning {
  const message = `${image} is pinned, but no registry answered for it. \`docker load\` restores no digests, so a node that loaded it will reject the task. Pass \`pin: 'remove'\`, or \`pin: true\` if the nodes can pull it.`;
  return { code: 'PIN_NEEDS_REGISTRY', message, image };
}

function repin(image: string, identity: ImageIdentity, answers: ImageAnswers, settings: PlacementSettings): Pinning {
  const { pin } = settings;
  const tagged = tagToFollow(image, identity.tag);
  const ofTag = tagged === undefined ? undefined : answerFor(tagged, answers);
  if (ofTag instanceof PlacementError && !isRecoverable(ofTag)) throw ofTag;
  if (movesPin(ofTag, pin)) {
    const keepsForm = pin !== true && splitReference(image).tag === undefined;
    return pinned(image, identity, ofTag, pin === 'digest-only' || keepsForm, image, settings);
  }
  // The old digest stays. The tag's platforms describe it only if the tag still points to it.
  const describesDigest = ofTag instanceof PlacementError || ofTag?.digest === identity.digest;
  const answer = ofTag && describesDigest && !answers.has(image) ? ofTag : answerFor(image, answers);
  const reason = ofTag ? whyUnpinnable(ofTag) : 'it has no tag to follow';
  return { answer, written: image, digest: identity.digest, warning: notPinned(image, `keeps its digest: ${reason}`) };
}

/** `held` is the name in the live spec or the input. Its spelling is kept, since another would restart the service. */
function pinned(
  image: string,
  identity: ImageIdentity,
  answer: Pinnable,
  digestOnly: boolean,
  held: string | undefined,
  { pinsShortNames }: PlacementSettings,
): Pinning {
  const name = digestOnly && !isAliased(image, identity, answer) ? identity.name : splitReference(image).name;
  const ending = `${digestOnly ? '' : `:${identity.tag ?? 'latest'}`}@${answer.digest}`;
  const short = (): string =>
    held !== undefined && isSameReference(held, name + ending) ? held : familiarName(name) + ending;
  return { answer, digest: answer.digest, written: pinsShortNames ? short() : name + ending };
}

/** Whether the answer for a short name has another full name than Docker Hub's, as under the nodes' aliases. */
function isAliased(image: string, { name }: ImageIdentity, { reference }: ResolvedImage): boolean {
  const found = tryIdentify(reference)?.name ?? name;
  return found !== name && namesRegistry(reference) && !namesRegistry(image);
}

function whyUnpinnable(answer: ImageAnswer): string {
  if (answer instanceof PlacementError) return answer.message.replace(/\.$/, '');
  if (answer.digest === undefined) return `${answer.source} does not know the registry's digest`;
  if (isDuringOutage(answer)) return 'its registry is down, so the tag may have moved';
  return `the digest from ${answer.source} is not a registry's live answer; pass \`pin: true\` to use it`;
}

function notPinned(image: string, text: string): Warning {
  return { code: 'NOT_PINNED', message: `${image} ${text}.`, image };
}

function answerFor(image: string, answers: ImageAnswers): ImageAnswer {
  const answer: unknown = answers.get(image);
  // An image whose programs are all wrong can still be placed by an override, or by a spec with its own command.
  if (answer instanceof PlacementError)
    return (answer.code === 'NOT_AN_IMAGE' ? answerIn(answer) : undefined) ?? answer;
  if (answer === undefined) {
    const message = `\`images\` has no answer for ${image}. Pass what \`findImages\` lists to \`resolveImages\`.`;
    return new PlacementError('NOT_FOUND', message, { image });
  }
  if (
    !isFields(answer) ||
    !isList(answer.platforms) ||
    !isList(answer.warnings) ||
    !answer.platforms.every((platform) => textIn(platform, ['os']) && textIn(platform, ['architecture']))
  ) {
    throw invalidOption(`The answer for ${image} is not a ResolvedImage: it needs \`platforms\` and \`warnings\`.`);
  }
  if (answer.platforms.length > 0) return answer as unknown as ResolvedImage;
  return new PlacementError('NOT_AN_IMAGE', `${image} has no runnable platform. Check the name and tag.`, { image });
}

/** Drops an image's digest, and keeps the answer for that digest. */
function unpinImage(image: string, { digest, tag }: ImageIdentity, answers: ImageAnswers): Pinning {
  const written = digest === undefined ? image : tagToFollow(image, tag);
  if (written === undefined) {
    const message = `${image} has no tag, so \`pin: 'remove'\` cannot drop its digest. Write it as name:tag@digest, with the tag that the nodes have loaded.`;
    throw new PlacementError('INVALID_REFERENCE', message, { image });
  }
  const ofDigest = answerFor(image, answers);
  const ofTag = digest && needsTagAnswer(ofDigest) && answers.has(written) ? answerFor(written, answers) : undefined;
  if (!isOffline(ofTag)) return { answer: ofDigest, written, digest: undefined };

  const answer = usesTagAnswer(ofTag, ofDigest) ? ofTag : ofDigest;
  const isOtherImage = ofTag.digest !== undefined && ![ofTag, ...ofTag.manifests].some((one) => one.digest === digest);
  return { answer, written, digest: undefined, warning: isOtherImage ? tagMoved(image, ofTag) : undefined };
}

/** Whether the tag must be resolved too. Nodes will run what was loaded under it, and some archives keep no digests. */
export function needsTagAnswer(ofDigest: ImageAnswer | undefined): boolean {
  return ofDigest instanceof PlacementError ? isRecoverable(ofDigest) : isOffline(ofDigest);
}

/** Whether to use the answer for the tag instead of the one for the digest. */
function usesTagAnswer(ofTag: ResolvedImage, ofDigest: ImageAnswer): boolean {
  // An archive of one platform does not have the index's digest.
  if (ofDigest instanceof PlacementError) return ofTag.digest === undefined || ofTag.kind === 'manifest';
  // Among combined archives, one that keeps no digests answers only for the tag, and may add platforms.
  return ofTag.source === ofDigest.source && (ofTag.digest ?? ofDigest.digest) === ofDigest.digest;
}

function tagMoved(image: string, { source, digest = '' }: ResolvedImage): Warning {
  const message = `${image} loses its digest, but ${source} has ${digest} under that tag. Check that the nodes have loaded the image that you mean.`;
  return { code: 'TAG_MOVED', message, image };
}

/** Warns of each image that would get the same name as another, once their digests are gone. */
export function collisionFinder(all: readonly ImageUse[]): (use: ImageUse) => Warning[] {
  const images = all.flatMap(({ image, recordedTag }) => tryIdentify(image, recordedTag) ?? []);
  const keyOf = ({ name, tag = '' }: ImageIdentity): string => `${name}:${tag}`;
  const byTag = groupBy(
    images.filter(({ digest }) => digest),
    keyOf,
  );
  const shared = new Set(
    [...byTag].filter(([, group]) => unique(group.map(({ digest }) => digest)).length > 1).map(([key]) => key),
  );
  if (shared.size === 0) return () => [];
  return ({ image, recordedTag }) => {
    const identity = tryIdentify(image, recordedTag);
    const message = `${image} loses its digest, but the file has that tag with another digest too, and a node holds one image under a tag. Give each a tag of its own.`;
    return identity?.digest && identity.tag && shared.has(keyOf(identity))
      ? [{ code: 'TAG_MOVED', message, image }]
      : [];
  };
}
