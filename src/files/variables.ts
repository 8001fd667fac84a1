import { formatPath, invalidSpec, PlacementError, type Warning } from '../errors.js';
import { isSameReference } from '../image/reference.js';
import type { ImageAnswer, ImageAnswers } from '../image/source.js';
import { coversInvalidText, type ImageUse, overrideGlobs, tagToFollow } from '../placement/identity.js';
import type { Detected } from '../schedulers/detect.js';
import { findUses } from '../schedulers/pipeline.js';
import type { Expand, Translation } from '../schedulers/scheduler.js';
import { sameValue } from '../util/data.js';
import { applyEdits } from '../util/edits.js';
import { quote } from '../util/text.js';
import { interpolate, interpolateAsDocker, type Variables } from './interpolate.js';

// An image that a file writes with a variable is placed by the variable's value, but its text is never changed.

/** Expands variables. Text with one that is not set stays as it is if an override spells that variable out. */
export function expander(env: Variables, overrides: unknown): Expand {
  const globs = overrideGlobs(overrides);
  return (text, path) => {
    try {
      return interpolate(text, env, path);
    } catch (error) {
      if (globs.some((glob) => coversInvalidText(glob, text))) return text;
      throw error;
    }
  };
}

/** Expands a stack file's variables, and adds a warning for each text that `docker stack deploy` reads differently. */
export function stackExpander(expand: Expand, env: Variables, warnings: Warning[]): Expand {
  return (text, path) => {
    const ours = expand(text, path);
    // Text that is left as it is has no variable, or an override that spells the variable out.
    const dockers = ours === text || path.length === 0 ? ours : interpolateAsDocker(text, env);
    if (dockers !== ours) {
      const reading = dockers === undefined ? 'refuses it' : `reads ${quote(dockers)}`;
      const message = `${formatPath(path)} was read as ${quote(ours)}, as Compose does, but \`docker stack deploy\` ${reading}. Write each variable as \${NAME} or \${NAME:-default}, with no variable in the default.`;
      warnings.push({ code: 'AMBIGUOUS_TEXT', message });
    }
    return ours;
  };
}

/** For an object that the file holds just as its scheduler takes it. Gives `undefined` if it has no image. */
export function expandImages(
  { scheduler, object }: Pick<Detected, 'scheduler' | 'object'>,
  expand: Expand,
  options: object,
): Translation | undefined {
  const uses = findUses(scheduler, object, options);
  if (uses.length === 0) return undefined;
  const expansions = uses.flatMap(({ image, path }) =>
    image.includes('$') ? { path, value: expand(image, path) } : [],
  );
  const empty = expansions.find(({ value }) => value === '');
  if (empty) throw invalidSpec(empty.path, 'is empty');
  return {
    spec: applyEdits(object, expansions) as object,
    variableImages: expansions.map(({ value }) => value),
    toFileEdits: (edits) => edits.filter((edit) => !expansions.some(({ path }) => sameValue(path, edit.path))),
    toFilePath: (path) => path,
  };
}

/** Hides the digests of the images with a variable, so that they are not pinned while the spec's other images are. */
export function withoutVariableDigests(
  answers: ImageAnswers,
  uses: readonly ImageUse[],
  variableImages: readonly string[],
): ImageAnswers {
  const tagged = ({ image, recordedTag }: ImageUse): string => tagToFollow(image, recordedTag) ?? image;
  const hidden = uses.filter(({ image }) => variableImages.includes(image)).map(tagged);
  const visible = new Map<string, ImageAnswer>();
  for (const name of uses.flatMap((use) => [use.image, tagged(use)])) {
    const answer = answers.get(name);
    const copy = answer && !(answer instanceof PlacementError) && hidden.includes(name) ? { ...answer } : undefined;
    delete copy?.digest;
    if (answer) visible.set(name, copy ?? answer);
  }
  return visible;
}

/**
 * Drops the digests that Docker added to the live copies of images with a variable. In an outage we would keep such a
 * digest in our record, but could not write it into the image, and the two would no longer match.
 */
export function withoutVariablePins(
  previous: unknown,
  { scheduler, variableImages }: Pick<Detected, 'scheduler'> & Pick<Translation, 'variableImages'>,
  options: object,
): unknown {
  if (previous === undefined || variableImages.length === 0) return previous;
  const edits = findUses(scheduler, previous, options).flatMap(({ image, path }) => {
    const value = tagToFollow(image, undefined);
    return value && variableImages.some((one) => isSameReference(one, value)) ? { path, value } : [];
  });
  return applyEdits(previous, edits);
}

/** Gives the true reason why an image with a variable was not pinned. */
export function explainUnpinned(warning: Warning, variableImages: readonly string[]): Warning {
  const { code, image = '' } = warning;
  const message = `${image} was not pinned: an image with a variable stays as written.`;
  return code === 'NOT_PINNED' && variableImages.includes(image) ? { ...warning, message } : warning;
}

/** `pin: 'remove'` cannot drop the digest of an image with a variable. */
export function pinnedVariableWarnings(variableImages: readonly string[]): Warning[] {
  return variableImages
    .filter((image) => image.includes('@'))
    .map((image) => {
      const message = `${image} keeps its digest, since an image with a variable stays as written. A node that loaded it will reject the task: remove the digest yourself.`;
      return { code: 'PIN_NEEDS_REGISTRY', message, image };
    });
}
