import { formatPath, optionName, type Warning } from '../../errors.js';
import { tryIdentify } from '../../placement/identity.js';
import { listSome, printable } from '../../util/text.js';
import { type Gap, KNOWN_CUSTOM_KINDS, type KnownPod, placeableKind } from './custom-kinds.js';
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
  if (isSkipped(object)) return [];
  const kind = qualifiedKind(object) ?? '';
  const placeholders = units.flatMap(({ pod, frozenUses }) => (frozenUses ? [] : pod.placeholders));
  const warnings = placeholders.map((path) =>
    unseen(`${printable(formatPath(path))} is filled in later, by an operator, a trigger or an injector`),
  );
  if (BUILT_IN_TEMPLATES.has(kind) || units.some(({ workload }) => !isCustom(workload))) return warnings;

  const requested = readCustomResources(options)(kind);
  const pods: readonly KnownPod[] = requested?.description.pods ?? [];
  const seen = new Set([
    ...units
      .flatMap(({ pod }) => [...pod.placeholders, ...pod.images.map(({ path }) => path)])
      .map((path) => formatPath(path)),
    // A default that every pod overrides is run by none.
    ...pods.flatMap(({ defaultImage }) => (units.length > 0 ? (defaultImage ?? []) : [])),
  ]);
  const outside = imageFields(object, kind).filter(({ path }) => !seen.has(formatPath(path)));
  if (outside.length > 0) warnings.push(notPlaced(outside, advice(kind, requested !== undefined)));
  return placeholders.length > 0
    ? warnings
    : [...warnings, ...gapsIn(object, kind).map(({ problem }) => unseen(problem))];
}

/** Whether a pod may run an image that the object does not name. */
export function hasUnseenImage({ object, workload, pod }: PodUnit): boolean {
  return pod.placeholders.length > 0 || gapsIn(object, workload.kind).length > 0;
}

function gapsIn(object: unknown, kind: string): Gap[] {
  const isSet = (pattern: string): boolean => expandPattern(object, pattern, []).length > 0;
  const { gaps = [] } = KNOWN_CUSTOM_KINDS.get(kind) ?? {};
  return gaps.filter((gap) => (gap.if === undefined || isSet(gap.if)) && !gap.unless?.some(isSet));
}

function advice(kind: string, isRequested: boolean): string {
  const option = optionName('customResources');
  if (isRequested) return `The description of ${printable(kind)} does not cover that. Give a fuller one in ${option}`;
  if (placeableKind(kind)) return `To place it, which restarts its pods, pass ${optionName('customResources: true')}`;
  return `To place it, say in ${option} where ${kind ? printable(kind) : 'its kind'} keeps its pods`;
}

function notPlaced(fields: readonly ImageField[], nextStep: string): Warning {
  const paths = listSome(
    fields.map(({ path }) => formatPath(path)),
    PATHS_SHOWN,
  );
  const [subject, verb] = fields.length === 1 ? ['image', 'was'] : ['images', 'were'];
  const message = `The ${subject} in ${paths}${fields.length > PATHS_SHOWN ? ' fields' : ''} ${verb} not placed, so a pod may land on a node that cannot run it. ${nextStep}. ${OR_SKIP}`;
  const image = fields.length === 1 ? fields[0]?.image : undefined;
  // Text that is no valid name might hold a password.
  return { code: 'NOT_PLACED', message, ...(image && tryIdentify(image) && { image }) };
}

function unseen(problem: string): Warning {
  const message = `${problem}. So a pod may land on a node that cannot run it: check that image's platforms, and write the node affinity yourself. ${OR_SKIP}`;
  return { code: 'NOT_PLACED', message };
}
