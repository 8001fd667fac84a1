import { type Fields, isFields, isList } from '../data.js';
import { type FieldPath, invalidSpec } from '../errors.js';
import { readWorkloadSettings } from '../schedulers/kubernetes/place-pod.js';
import { placeWorkloadSync, workloadImages } from '../schedulers/kubernetes/place-workload.js';
import { placeServiceSync, readServiceSettings, serviceImages } from '../schedulers/swarm/place-service.js';
import { type Change, withValues } from '../yaml/tree.js';
import { interpolate, type Variables } from './interpolate.js';
import type { Target } from './target.js';

// Kubernetes objects and Swarm service specs, which a file holds just as their scheduler takes them.

const IMAGE_KEYS: readonly unknown[] = ['image', 'reference', 'Image', 'Remote'];

/** `undefined` for an object with no image. */
export function workloadTarget(object: Fields, variables: Variables): Target | undefined {
  const base = expandImages(object, workloadImages, variables);
  return (
    base && { ...base, checkOptions: readWorkloadSettings, place: (options) => placeWorkloadSync(base.spec, options) }
  );
}

export function serviceTarget(spec: Fields, variables: Variables): Target | undefined {
  const base = expandImages(spec, serviceImages, variables);
  if (!base) return undefined;
  const place: Target['place'] = (options) => placeServiceSync(base.spec, { ...options, pin: options.pin ?? false });
  return { ...base, checkOptions: readServiceSettings, place };
}

function expandImages(
  object: Fields,
  findUses: Target['findUses'],
  variables: Variables,
): Omit<Target, 'checkOptions' | 'place'> | undefined {
  const images = findUses(object).map(({ image }) => image);
  if (images.length === 0) return undefined;
  const withVariables = new Set(images.filter((image) => image.includes('$')));
  const written = withVariables.size > 0 ? findImageFields(object, withVariables) : [];
  const expanded = written.map(([path, text]) => [path, interpolate(String(text), variables, path)] as const);
  const empty = expanded.find(([, image]) => image === '');
  if (empty) throw invalidSpec(empty[0], 'is empty');
  return {
    spec: withValues(object, expanded) as Fields,
    variableImages: expanded.map(([, image]) => image),
    findUses,
    valueFor: (placed) => withValues(placed, written),
    fieldFor: (path) => path,
  };
}

/** Where an object names each of these images. */
export function findImageFields(value: unknown, images: ReadonlySet<string>, path: FieldPath = []): Change[] {
  if (typeof value === 'string') return images.has(value) && IMAGE_KEYS.includes(path.at(-1)) ? [[path, value]] : [];
  const fields = isList(value) ? [...value.entries()] : isFields(value) ? Object.entries(value) : [];
  // A live object's status repeats its images.
  return fields.flatMap(([key, inner]) => (key === 'status' ? [] : findImageFields(inner, images, [...path, key])));
}
