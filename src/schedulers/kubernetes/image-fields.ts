import type { FieldPath } from '../../errors.js';
import { isDeferred, isFields, isList, textIn } from '../../util/data.js';
import { isSkipped } from './read.js';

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
