import { type FieldPath, PlacementError } from '../errors.js';
import type { ImageAnswers } from '../image/resolve.js';
import type { ResolvedImage } from '../image/source.js';
import type { ImageUse } from '../placement/decide.js';
import { tagToFollow } from '../placement/identity.js';
import type { ResolvedImagesOption } from '../schedulers/options.js';
import type { Placed } from '../schedulers/result.js';
import type { FilePlacementOptions } from './options.js';

/** One service or workload in a file. Paths start at it. */
export interface Target {
  /** What the scheduler's layer takes, with variables expanded. */
  spec: object;
  /** The expansions of the images that the file writes with a variable. */
  variableImages: readonly string[];
  findUses: (spec: object) => ImageUse[];
  checkOptions: (options: FilePlacementOptions) => unknown;
  place: (options: FilePlacementOptions & ResolvedImagesOption) => Placed<object>;
  /** The value that the file must have in order to say what the placed spec says. */
  valueFor: (placed: object) => unknown;
  /** Where the file has a field of `spec`. */
  fieldFor: (specPath: FieldPath) => FieldPath;
}

/** An image that is written with a variable must not be pinned, while its neighbours may. So its digest is withheld. */
export function placeTarget(target: Target, answers: ImageAnswers, options: FilePlacementOptions): Placed<object> {
  const { variableImages } = target;
  if (variableImages.length === 0 || (!options.pin && !options.repin)) {
    return target.place({ ...options, images: answers });
  }
  const images = new Map<string, ResolvedImage | PlacementError>();
  const withheld: string[] = [];
  for (const { image, recordedTag } of target.findUses(target.spec)) {
    const tagged = tagToFollow(image, recordedTag) ?? image;
    if (variableImages.includes(image)) withheld.push(tagged);
    for (const name of [image, tagged]) {
      const answer = answers.get(name);
      if (answer) images.set(name, answer);
    }
  }
  for (const [name, answer] of images) {
    if (answer instanceof PlacementError || !withheld.includes(name)) continue;
    const anonymous = { ...answer };
    delete anonymous.digest;
    images.set(name, anonymous);
  }
  const placed = target.place({ ...options, images });
  const warnings = placed.warnings.map((warning) => {
    const { code, image = '' } = warning;
    const message = `${image} was not pinned: an image with a variable stays as written.`;
    return code === 'NOT_PINNED' && variableImages.includes(image) ? { ...warning, message } : warning;
  });
  return { ...placed, warnings };
}
