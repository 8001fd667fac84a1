import { type FieldPath, formatPath, type Warning } from '../../errors.js';
import { tryIdentify } from '../../placement/identity.js';
import { isDeferred, isFields, isList, textIn } from '../../util/data.js';
import { listSome, printable } from '../../util/text.js';
import { type Gap, KNOWN_CUSTOM_KINDS, type KnownPod, placeableKind } from './custom-kinds.js';
import { describedKind, type FindSettings, gapsIn, isTurnedOff } from './custom-resources.js';
import { BUILT_IN_TEMPLATES, qualifiedKind } from './kind.js';
import { isSkipped, type PodUnit } from './read.js';
import { isCustom } from './workload.js';

// Says which images of an object were not placed, so that leaving it alone is never silent.

const PATHS_SHOWN = 10;
const RECIPE =
  'To place all that it renders, commit the patches that `place --patches` prints (docs/gitops.md), or run the admission webhook (docs/webhook.md)';
const OR_SKIP = 'To leave the object alone, annotate it with image-placement/skip: "true".';

export function unplacedWarnings(object: unknown, units: readonly PodUnit[], settings: FindSettings): Warning[] {
  const kind = qualifiedKind(object) ?? '';
  if (isSkipped(object) || isTurnedOff(kind, settings)) return [];
  const placeholders = units.flatMap(({ pod, skippedUses }) => (skippedUses ? [] : pod.placeholders));
  const warnings = placeholders.map((path) =>
    unseen(`${printable(formatPath(path))} is filled in later, by an operator, a trigger or an injector`),
  );
  if (BUILT_IN_TEMPLATES.has(kind) || units.some(({ workload }) => !isCustom(workload))) return warnings;

  const described = describedKind(kind, settings);
  const gaps = gapsIn(object, kind);
  const leftAlone = described?.isOwn ? undefined : gaps.find((gap) => gap.leftAlone);
  if (leftAlone) return [unseen(leftAlone.problem)];

  const pods: readonly KnownPod[] = units.length > 0 ? (described?.description.pods ?? []) : [];
  const seen = new Set([
    ...units
      .flatMap(({ pod }) => [...pod.placeholders, ...pod.images.map(({ path }) => path)])
      .map((path) => formatPath(path)),
    // An image that every pod overrides is run by none.
    ...pods.flatMap(({ defaultImage }) => defaultImage ?? []),
    ...pods.flatMap(({ at, replacedBy = {} }) => Object.keys(replacedBy).map((field) => `${at}.${field}`)),
  ]);
  const outside = imageFields(object, kind).filter(({ path }) => !seen.has(formatPath(path)));
  if (outside.length > 0) warnings.push(notPlaced(outside, advice(kind, described !== undefined)));
  else if (!described && KNOWN_CUSTOM_KINDS.get(kind)?.isRendered) warnings.push(renderedLater());
  return placeholders.length > 0 ? warnings : [...warnings, ...gaps.map(({ problem }) => unseen(problem))];
}

/** Whether a pod may run an image that the object does not name. */
export function hasUnseenImage({ object, workload, pod }: PodUnit): boolean {
  // The caller who asks for a kind that is otherwise left alone vouches for its images.
  const isUnseen = ({ isOtherPod, leftAlone }: Gap): boolean => !isOtherPod && !leftAlone;
  return pod.placeholders.length > 0 || gapsIn(object, workload.kind).some(isUnseen);
}

function advice(kind: string, isDescribed: boolean): string {
  const option = '`customResources`';
  if (isDescribed) return `The description of ${printable(kind)} does not cover that. Give a fuller one in ${option}`;
  if (placeableKind(kind)) return 'To place it, remove `customResources: false`';
  const describe = `To place it, say in ${option} where ${kind ? printable(kind) : 'its kind'} keeps its pods`;
  return KNOWN_CUSTOM_KINDS.get(kind)?.isRendered ? `${describe}. ${RECIPE}` : describe;
}

function renderedLater(): Warning {
  const message = `Its manifests are rendered inside the cluster, so their pods were not placed. ${RECIPE}. ${OR_SKIP}`;
  return { code: 'NOT_PLACED', message };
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

// Finds the fields that name a container image in an object whose kind we do not know.

/** Kinds that hold policies, schemas or data. They may mention an image, and run none. */
const RUNS_NOTHING = [
  /^(?!Template$)\w+$/,
  /^(?!sparkoperator\.)(?:[\w.-]+\.)?k8s\.io\//,
  /^(?:[\w.-]+\.)?(?:kyverno\.io|gatekeeper\.sh|sigstore\.dev|kubewarden\.io)\//,
  /^(?:image\.toolkit\.fluxcd\.io|image\.openshift\.io|caching\.internal\.knative\.dev|aquasecurity\.github\.io)\//,
  // These describe machines and services outside the cluster.
  /^(?:[\w.-]+\.)?(?:cluster\.x-k8s\.io|crossplane\.io|upbound\.io)\//,
  // NVIDIA's policies do run pods.
  /^(?!nvidia\.com|mellanox\.com).*(?:Policy|Report|ImageCatalog|ResourceDefinition|Secret)$/,
];
/** Fields whose keys people choose freely, or that describe something other than a pod. */
const DATA_FIELDS = new Set(
  'annotations env labels matchLabels metadata nodeSelector openAPIV3Schema rbd schema selector status'.split(' '),
);
const MAX_DEPTH = 64;

export interface ImageField {
  path: FieldPath;
  image: string | undefined;
}

/** `kind` is as `qualifiedKind` gives it. */
export function imageFields(object: unknown, kind: string): ImageField[] {
  if (RUNS_NOTHING.some((pattern) => pattern.test(kind))) return [];
  const found: ImageField[] = [];
  const path: (string | number)[] = [];
  const open = new Set<unknown>();

  function visit(value: unknown): void {
    if (open.has(value) || open.size > MAX_DEPTH || isDeferred(value) || isSkipped(value)) return;
    open.add(value);
    for (const [key, inner] of isList(value) ? value.entries() : isFields(value) ? Object.entries(value) : []) {
      path.push(key);
      if (namesImage(String(key), inner, path.at(-2) === 'images')) {
        found.push({
          path: key === 'image' && textIn(inner, ['reference']) ? [...path, 'reference'] : [...path],
          image: textIn(inner, []),
        });
      } else if (typeof inner === 'object' && !DATA_FIELDS.has(String(key)) && !(path.length === 1 && key === 'data'))
        visit(inner);
      path.pop();
    }
    open.delete(value);
  }
  visit(object);
  return found;
}

/** `isListed` is for a value in a list or mapping that is called `images`. */
function namesImage(key: string, value: unknown, isListed: boolean): boolean {
  if (typeof value !== 'string') return key === 'image' && (isDeferred(value) || hasNameParts(value));
  if (/^(?:https?|data|s3|gs):/.test(value)) return false;
  if (key === 'image') return /\{\{|\$[({]|^\S+$/.test(value);
  // Under a looser key, a single word is more likely the name of a disk image or of another object.
  return (
    (isListed || /(?:^image_?(?:name|ref|reference)|image)$/i.test(key)) && /^\S+[:/@]\S+$/.test(value.slice(0, 1024))
  );
}

/** A Helm chart's values split a name into parts, and an image volume has it under `reference`. */
function hasNameParts(value: unknown): boolean {
  const has = (part: string): boolean => textIn(value, [part]) !== undefined;
  return has('repository') || has('repo') || has('reference') || (has('name') && has('tag'));
}
