import { unique } from '../data.js';
import type { ResolveOptions } from '../image/resolve.js';
import { readOption } from '../options.js';
import { schedulerFor } from '../schedulers/detect.js';
import { kubernetes } from '../schedulers/kubernetes/scheduler.js';
import type { KubernetesOptions, WorkloadOptions } from '../schedulers/kubernetes/settings.js';
import type { KubernetesObjectLike, PodSpecLike } from '../schedulers/kubernetes/workload.js';
import type { PlacementOptions, ResolvedImagesOption } from '../schedulers/options.js';
import { findUses, place, withRunningTags } from '../schedulers/pipeline.js';
import type { Placed } from '../schedulers/result.js';
import type { Scheduler } from '../schedulers/scheduler.js';
import { optionNamesSchema } from '../schedulers/settings.js';
import { swarm } from '../schedulers/swarm/scheduler.js';
import type { SwarmServiceLike } from '../schedulers/swarm/service.js';
import type { ServiceOptions } from '../schedulers/swarm/settings.js';
import { nameToResolve, resolveUses } from './resolve.js';

/**
 * Resolves a Swarm service's image and returns the spec with the placement that the image needs. Call it before each
 * create and each update.
 * @example
 * {@includeCode ../../examples/quick-start.ts}
 * @example
 * {@includeCode ../../examples/swarm-update.ts}
 * @group Placing
 */
export function placeService<T extends SwarmServiceLike>(
  spec: T,
  options: ServiceOptions<NoInfer<T>> & ResolveOptions = {},
): Promise<Placed<T>> {
  return resolveAndPlace(swarm, spec, options);
}

/**
 * Resolves the images of a Kubernetes workload, a `List` or a bare pod spec, and returns it with the node affinity
 * that they need. Any other object comes back unchanged, with a `NOT_PLACED` warning if it names an image.
 * @example
 * {@includeCode ../../examples/kubernetes-deployment.ts}
 * @group Placing
 */
export function placeWorkload<T extends KubernetesObjectLike | PodSpecLike>(
  object: T,
  options: WorkloadOptions<NoInfer<T>> & ResolveOptions = {},
): Promise<Placed<T>> {
  return resolveAndPlace(kubernetes, object, options);
}

/**
 * {@link placeService} for images that are already resolved. It is pure: no I/O, and the same input gives the same output.
 * @example
 * {@includeCode ../../examples/place-batch.ts}
 * @group Placing
 */
export function placeServiceSync<T extends SwarmServiceLike>(
  spec: T,
  options: ServiceOptions<NoInfer<T>> & ResolvedImagesOption,
): Placed<T> {
  readOption(optionNamesSchema, options);
  return place(swarm, spec, options).placed;
}

/**
 * {@link placeWorkload} for images that are already resolved. It is pure: no I/O, and the same input gives the same output.
 * @example
 * {@includeCode ../../examples/cdk8s.ts}
 * @group Placing
 */
export function placeWorkloadSync<T extends KubernetesObjectLike | PodSpecLike>(
  object: T,
  options: WorkloadOptions<NoInfer<T>> & ResolvedImagesOption,
): Placed<T> {
  readOption(optionNamesSchema, options);
  return place(kubernetes, object, options).placed;
}

/**
 * Lists the names to resolve before a synchronous form can place this spec or object.
 * @param options - Those that you will place with. With `repin`, a pinned image is listed by its tag.
 * @example
 * {@includeCode ../../examples/place-batch.ts}
 * @group Placing
 */
export function findImages(
  spec: SwarmServiceLike | KubernetesObjectLike | PodSpecLike,
  options: Pick<PlacementOptions, 'repin' | 'overrides'> & Pick<KubernetesOptions, 'customResources'> = {},
): string[] {
  readOption(optionNamesSchema, options);
  return unique(findUses(schedulerFor(spec), spec, options).map((use) => nameToResolve(use, options)));
}

/** Resolves a spec's images, and runs the pipeline. */
export async function resolveAndPlace<T>(
  scheduler: Scheduler,
  value: T,
  options: PlacementOptions & ResolveOptions & { previous?: unknown },
): Promise<Placed<T>> {
  readOption(optionNamesSchema, options);
  const uses = findUses(scheduler, value, options);
  // A wrong option is reported before any registry is asked.
  if (uses.length > 0) scheduler.readSettings(options);
  const images = await resolveUses(withRunningTags(scheduler, uses, options), options);
  return place(scheduler, value, { ...options, images }).placed;
}
