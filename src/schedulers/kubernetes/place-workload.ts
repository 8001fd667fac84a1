import { uniqueBy } from '../../data.js';
import { formatPath, PlacementError } from '../../errors.js';
import { getIn, setIn } from '../../paths.js';
import type { ImageUse } from '../../placement/decide.js';
import { checkOptionNames } from '../../placement/settings.js';
import { formatPlatform } from '../../platform/platform.js';
import type { ResolvedImagesOption } from '../options.js';
import { type Placed, unplaced } from '../result.js';
import { placePod, type SyncOptions, type WorkloadOptions } from './place-pod.js';
import { readPod } from './pod.js';
import { readPodRecord, usesOf } from './record.js';
import { checkRuntimeClasses, type RuntimeClassLike } from './runtime-class.js';
import { findWorkload, itemsOf, type KubernetesObjectLike, objectKey, type PodSpecLike } from './workload.js';

/**
 * {@link placeWorkload} for images that are already resolved. It is pure: no I/O, and the same input gives the same output.
 * @example
 * {@includeCode ../../../examples/cdk8s.ts}
 * @group Placing
 */
export function placeWorkloadSync<T extends KubernetesObjectLike | PodSpecLike>(
  object: T,
  options: WorkloadOptions<NoInfer<T>> & ResolvedImagesOption,
): Placed<T> {
  checkOptionNames(options);
  return placeObject(object, options);
}

export function workloadImages(object: unknown): ImageUse[] {
  const items = itemsOf(object);
  if (items) return items.flatMap((item, at) => inItem(at, () => workloadImages(item)));
  const workload = findWorkload(object);
  return workload ? usesOf(readPod(object, workload), readPodRecord(object, workload, [])) : [];
}

function placeObject<T>(object: T, options: SyncOptions): Placed<T> {
  const items = itemsOf(object);
  if (items) return placeList(object, items, options);
  const workload = findWorkload(object);
  return workload ? placePod(object, workload, options) : unplaced(object);
}

function placeList<T>(list: T, items: readonly unknown[], options: SyncOptions): Placed<T> {
  const listed = items.filter((item) => getIn(item, ['kind']) === 'RuntimeClass') as RuntimeClassLike[];
  checkRuntimeClasses(options.runtimeClasses);
  const runtimeClasses = listed.length > 0 ? [...listed, ...(options.runtimeClasses ?? [])] : options.runtimeClasses;
  const previousOf = previousFinder(itemsOf(options.previous) ?? []);
  const results = items.map((item, at) =>
    inItem(at, () => placeObject(item, { ...options, runtimeClasses, previous: previousOf(item) })),
  );
  const changed = results.some((result) => result.changed);
  const placedItems = results.map(({ spec }) => spec);
  return {
    spec: changed ? setIn(list, ['items'], placedItems) : list,
    platforms: uniqueBy(
      results.flatMap(({ platforms }) => platforms),
      formatPlatform,
    ),
    images: results.flatMap(({ images }) => images),
    warnings: uniqueBy(
      results.flatMap(({ warnings }) => warnings),
      ({ message }) => message,
    ),
    changed,
  };
}

/** A live object always has a namespace, and one that is built afresh may leave it out. */
function previousFinder(live: readonly unknown[]): (item: unknown) => unknown {
  const namespaceOf = (item: unknown): unknown => getIn(item, ['metadata', 'namespace']);
  const byKey = new Map<string, unknown[]>();
  for (const item of live) byKey.set(objectKey(item), [...(byKey.get(objectKey(item)) ?? []), item]);
  return (item) => {
    const namesakes = byKey.get(objectKey(item)) ?? [];
    if (!namespaceOf(item) && namesakes.length === 1) return namesakes[0];
    return namesakes.find((candidate) => namespaceOf(candidate) === namespaceOf(item));
  };
}

function inItem<T>(at: number, work: () => T): T {
  try {
    return work();
  } catch (error) {
    if (!(error instanceof PlacementError) || !(error.path ?? error.code === 'NO_COMMON_PLATFORM')) throw error;
    const { code, message, image, path = [] } = error;
    const separator = path.length > 0 ? '.' : ': ';
    throw new PlacementError(code, formatPath(['items', at]) + separator + message, {
      image,
      path: ['items', at, ...path],
    });
  }
}
