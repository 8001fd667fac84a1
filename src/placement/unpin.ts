import { isRecoverable, optionName, PlacementError, type Warning } from '../errors.js';
import type { ImageAnswer, ImageAnswers, ResolvedImage } from '../image/source.js';
import { groupBy, unique } from '../util/data.js';
import { type ImageIdentity, tagToFollow, tryIdentify } from './identity.js';
import { answerFor, isOffline, type Pinning } from './pin.js';
import type { ImageUse } from './use.js';

/** Drops an image's digest, and keeps the answer for that digest. */
export function unpinImage(image: string, { digest, tag }: ImageIdentity, answers: ImageAnswers): Pinning {
  const written = digest === undefined ? image : tagToFollow(image, tag);
  if (written === undefined) {
    const message = `${image} has no tag, so ${optionName("pin: 'remove'")} cannot drop its digest. Write it as name:tag@digest, with the tag that the nodes have loaded.`;
    throw new PlacementError('INVALID_REFERENCE', message, { image });
  }
  const ofDigest = answerFor(image, answers);
  const ofTag = digest && needsTagAnswer(ofDigest) && answers.has(written) ? answerFor(written, answers) : undefined;
  if (!isOffline(ofTag)) return { answer: ofDigest, written, digest: undefined };

  const answer = standsIn(ofTag, ofDigest) ? ofTag : ofDigest;
  const isOtherImage = ofTag.digest !== undefined && ![ofTag, ...ofTag.manifests].some((one) => one.digest === digest);
  return { answer, written, digest: undefined, warning: isOtherImage ? tagMoved(image, ofTag) : undefined };
}

/** Whether the tag must be resolved too. Nodes will run what was loaded under it, and some archives keep no digests. */
export function needsTagAnswer(ofDigest: ImageAnswer | undefined): boolean {
  return ofDigest instanceof PlacementError ? isRecoverable(ofDigest) : isOffline(ofDigest);
}

/** Whether to place by the tag's answer in place of the digest's. */
function standsIn(ofTag: ResolvedImage, ofDigest: ImageAnswer): boolean {
  // A copy of one platform has lost the digest of its index.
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
