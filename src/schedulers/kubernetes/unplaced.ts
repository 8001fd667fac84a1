import { type FieldPath, formatPath, optionName, type Warning } from '../../errors.js';
import { tryIdentify } from '../../placement/identity.js';
import { printable } from '../../text.js';
import { KNOWN_CUSTOM_KINDS, placeableKind } from './custom-kinds.js';
import { readCustomResources } from './custom-resources.js';
import { type ImageField, imageFields } from './image-fields.js';
import { BUILT_IN_TEMPLATES, qualifiedKind } from './kind.js';
import { expandPattern } from './path-pattern.js';
import { isSkipped, type PodUnit } from './read.js';
import { isCustom } from './workload.js';

// Says which images of an object were not placed, so that leaving it alone is never silent.

const PATHS_SHOWN = 10;
const OR_SKIP = 'To leave the object alone, annotate it with image-placement/skip: "true".';

export function unplacedWarnings(object: unknown, units: readonly PodUnit[], options: object): Warning[] {
  const kind = qualifiedKind(object) ?? '';
  const active = units.filter(({ frozenUses }) => !frozenUses);
  const isBuiltIn = BUILT_IN_TEMPLATES.has(kind) || units.some(({ workload }) => !isCustom(workload));
  if (isSkipped(object)) return [];
  const placeholders = active.flatMap(({ pod }) => pod.placeholders);
  const warnings = placeholders.map((path) =>
    filledInLater(path, 'is filled in later, by an operator, a trigger or an injector'),
  );
  if (isBuiltIn) return warnings;

  const seen = [...placeholders, ...units.flatMap(({ pod }) => pod.images.map(({ path }) => path))].map((path) =>
    formatPath(path),
  );
  const outside = imageFields(object, kind).filter(({ path }) => !seen.includes(formatPath(path)));
  if (outside.length > 0)
    warnings.push(notPlaced(outside, advice(kind, readCustomResources(options)(kind) !== undefined)));

  const { mainImage, imageTrigger } = KNOWN_CUSTOM_KINDS.get(kind) ?? {};
  if (placeholders.length === 0 && mainImage && lacksMainImage(object, kind)) {
    warnings.push(filledInLater([mainImage], 'is not set, so the operator chooses the image'));
  }
  const [trigger] = imageTrigger && placeholders.length === 0 ? expandPattern(object, imageTrigger, []) : [];
  if (trigger) warnings.push(filledInLater(trigger.path, 'replaces an image later'));
  return warnings;
}

/** Whether a pod will run an image that the object does not name. */
export function hasUnseenImage({ object, workload, pod }: PodUnit): boolean {
  return pod.placeholders.length > 0 || lacksMainImage(object, workload.kind);
}

function lacksMainImage(object: unknown, kind: string): boolean {
  const { mainImage } = KNOWN_CUSTOM_KINDS.get(kind) ?? {};
  return mainImage !== undefined && expandPattern(object, mainImage, []).length === 0;
}

function advice(kind: string, isRequested: boolean): string {
  const option = optionName('customResources');
  if (isRequested) return `The description of ${printable(kind)} does not cover that. Give a fuller one in ${option}`;
  if (placeableKind(kind)) return `To place it, which restarts its pods, pass ${optionName('customResources: true')}`;
  return `To place it, say in ${option} where ${kind ? printable(kind) : 'its kind'} keeps its pods`;
}

function notPlaced(fields: readonly ImageField[], nextStep: string): Warning {
  const shown = fields.slice(0, PATHS_SHOWN).map(({ path }) => printable(formatPath(path)));
  const more = fields.length > PATHS_SHOWN ? ` and ${fields.length - PATHS_SHOWN} more fields` : '';
  const [subject, verb] = fields.length === 1 ? ['image', 'was'] : ['images', 'were'];
  const message = `The ${subject} in ${shown.join(', ')}${more} ${verb} not placed, so a pod may land on a node that cannot run it. ${nextStep}. ${OR_SKIP}`;
  const image = fields.length === 1 ? fields[0]?.image : undefined;
  // Text that is no valid name might hold a password.
  return { code: 'NOT_PLACED', message, ...(image && tryIdentify(image) && { image }) };
}

function filledInLater(path: FieldPath, problem: string): Warning {
  const message = `${printable(formatPath(path))} ${problem}, so that image was not placed. Name the image there, or write the pod's node affinity yourself. ${OR_SKIP}`;
  return { code: 'NOT_PLACED', message };
}
