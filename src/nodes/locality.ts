import { splitReference } from '../image/reference.js';
import type { ImageDecision } from '../placement/decision.js';
import { type ImageIdentity, type ImageUse, isSameImage, tryIdentify } from '../placement/identity.js';
import { isList, uniqueBy } from '../util/data.js';

/** How to read one entry of a node's image list. */
export interface ImageListFormat {
  nameFields: readonly string[];
  sizeField: string;
}

export interface WantedImage extends ImageIdentity {
  /** The last part of the name and the tag, such as `nginx:1.27`. Every spelling of the name ends with it. */
  tagEnding: string | undefined;
}

const SAME_DIGEST = 1;
const SAME_DIGEST_ELSEWHERE = 0.75;
const SAME_TAG = 0.5;

/** The spec's images, each with the digest that it resolved to even if it was not pinned. */
export function wantedImages(uses: readonly ImageUse[], decisions: readonly ImageDecision[] = []): WantedImage[] {
  const resolved = decisions.map(({ image, digest }) => ({ identity: tryIdentify(image), digest }));
  const wanted = uses.flatMap(({ image, recordedTag }) => {
    const written = tryIdentify(image, recordedTag);
    if (!written) return [];
    const { name } = written;
    const decision = resolved.find(({ identity, digest }) => identity && isSameImage(written, { ...identity, digest }));
    const tag = written.tag ?? decision?.identity?.tag;
    const tagEnding = tag && `${name.slice(name.lastIndexOf('/') + 1)}:${tag}`;
    return [{ name, tag, digest: written.digest ?? decision?.digest, tagEnding }];
  });
  return uniqueBy(wanted, ({ name, tag = '', digest = tag }) => `${name} ${digest}`);
}

/** For each node's image list, the share of the wanted bytes that it holds, from 0 to 1. */
export function localityScores(
  wanted: readonly WantedImage[],
  lists: readonly unknown[],
  format: ImageListFormat,
): number[] {
  const scores = lists.map(() => 0);
  let total = 0;
  for (const image of wanted) {
    const held = lists.map((list) => bestMatch(image, list, format));
    // The largest size is used for all nodes, so that a closer match always scores higher than a larger image.
    const size = held.reduce((largest, found) => Math.max(largest, found?.size ?? 0), 1);
    total += size;
    held.forEach((found, at) => (scores[at] = (scores[at] ?? 0) + (found?.match ?? 0) * size));
  }
  return scores.map((score) => (total > 0 ? score / total : 0));
}

function bestMatch(
  image: WantedImage,
  list: unknown,
  { nameFields, sizeField }: ImageListFormat,
): { match: number; size: number } | undefined {
  let best: { match: number; size: number } | undefined;
  for (const item of isList(list) ? list : []) {
    const entry = item as Readonly<Record<string, unknown>> | null | undefined;
    // Most entries are other images. Comparing the ends of their names is faster than parsing them.
    if (!entry || !nameFields.some((field) => mayName(image, entry[field]))) continue;
    const names = nameFields.flatMap((field) => entry[field]).filter((name) => typeof name === 'string');
    const match = matchOf(image, names);
    const size = entry[sizeField];
    if (match > (best?.match ?? 0)) best = { match, size: typeof size === 'number' ? size : 0 };
  }
  return best;
}

function mayName({ digest, tagEnding }: WantedImage, names: unknown): boolean {
  const ends = (name: string): boolean =>
    Boolean((digest && name.endsWith(digest)) || (tagEnding && name.endsWith(tagEnding)));
  return isList(names) && names.some((name) => typeof name === 'string' && ends(name));
}

function matchOf({ name, tag, digest }: WantedImage, names: readonly string[]): number {
  const sameRepository = names.flatMap((text) => tryIdentify(text) ?? []).filter((held) => held.name === name);
  if (digest !== undefined) {
    if (sameRepository.some((held) => held.digest === digest)) return SAME_DIGEST;
    if (names.some((text) => splitReference(text).digest === digest)) return SAME_DIGEST_ELSEWHERE;
    // The tag has moved since this node pulled it.
    if (sameRepository.some((held) => held.digest !== undefined)) return 0;
  }
  return tag !== undefined && sameRepository.some((held) => held.tag === tag) ? SAME_TAG : 0;
}
