import { isDeferred, isFields, isList, textIn } from '../../data.js';
import type { FieldPath } from '../../errors.js';
import { isSkipped } from './read.js';

// Finds the fields that name a container image in an object whose kind we do not know.

/** Kinds that hold policies, schemas or data. They may mention an image, and run none. */
const RUNS_NOTHING = [
  /^\w+$/,
  /^(?!sparkoperator\.)(?:[\w.-]+\.)?k8s\.io\//,
  /^(?:[\w.-]+\.)?(?:kyverno\.io|gatekeeper\.sh|sigstore\.dev|kubewarden\.io)\//,
  /^(?:image\.toolkit\.fluxcd\.io|image\.openshift\.io|caching\.internal\.knative\.dev|aquasecurity\.github\.io)\//,
  /(?:Policy|Report|ImageCatalog|ResourceDefinition|Secret)$/,
];
/** Fields whose keys people choose freely, or that describe something other than a pod. */
const DATA_FIELDS = new Set(
  'annotations data env labels matchLabels metadata nodeSelector openAPIV3Schema rbd schema selector status stringData'.split(
    ' ',
  ),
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
      if (typeof key === 'string' && namesImage(key, inner)) {
        found.push({
          path: key === 'image' && textIn(inner, ['reference']) ? [...path, 'reference'] : [...path],
          image: textIn(inner, []),
        });
      } else if (typeof inner === 'object' && !DATA_FIELDS.has(String(key))) visit(inner);
      path.pop();
    }
    open.delete(value);
  }
  visit(object);
  return found;
}

function namesImage(key: string, value: unknown): boolean {
  // A Helm chart's values split the name into parts, and an image volume has it under `reference`.
  if (typeof value !== 'string')
    return key === 'image' && (isDeferred(value) || ['repository', 'reference'].some((part) => textIn(value, [part])));
  if (/^(?:https?|data|s3|gs):/.test(value)) return false;
  if (key === 'image') return /\{\{|\$[({]|^\S+$/.test(value);
  // Under a looser key, a single word is more likely the name of a disk image or of another object.
  return /(?:^image_?(?:name|ref|reference)|image)$/i.test(key) && /^\S+[:/@]\S+$/.test(value.slice(0, 1024));
}
