import { invalidOption, orThrow, PlacementError } from '../errors.js';
import { counterpartFinder } from '../schedulers/counterparts.js';
import { checkRecognised, detect, itemsOfList, withImpliedFields, wrongKind } from '../schedulers/detect.js';
import { kubernetes } from '../schedulers/kubernetes/scheduler.js';
import type { WorkloadOptions } from '../schedulers/kubernetes/settings.js';
import type { KubernetesObjectLike, PodSpecLike } from '../schedulers/kubernetes/workload.js';
import type { ResolvedImagesOption } from '../schedulers/options.js';
import { findUses, inMember, place, settingsFor, withRunningTags } from '../schedulers/pipeline.js';
import type { Placed } from '../schedulers/result.js';
import type { Scheduler } from '../schedulers/scheduler.js';
import { swarm } from '../schedulers/swarm/scheduler.js';
import type { SwarmServiceLike } from '../schedulers/swarm/service.js';
import type { ServiceOptions } from '../schedulers/swarm/settings.js';
import { getIn, isList, unique } from '../util/data.js';
import { Batch } from './batch.js';
import { type CallOptions, type CallSettings, readOptions } from './options.js';
import { nameToResolve } from './resolve.js';

/**
 * Resolves a Swarm service's image and returns the spec with the placement that the image needs. Call it before each
 * create and each update, unless you let {@link deployService} submit the spec. The manual's
 * [Swarm](../../docs/swarm.md) page shows what it writes.
 * @example
 * ```ts
 * import { placeService } from 'image-placement';
 *
 * const service = {
 *   Name: 'web',
 *   TaskTemplate: { ContainerSpec: { Image: 'nginx:1.27' } },
 * };
 * const { spec, warnings } = await placeService(service);
 * for (const { message } of warnings) console.warn(message);
 * console.log(spec); // Send this spec to the Docker Engine.
 * ```
 * @param spec - A `ServiceSpec`, as the Engine API and dockerode take it. It is not modified.
 * @returns The spec to submit, with the platforms that it may run on and any warnings.
 * @throws A {@link PlacementError} with one of these [codes](../../docs/errors.md):
 * - `INVALID_SPEC`, `INVALID_REFERENCE` or `INVALID_OPTION` if the spec, the image's name or an option is malformed.
 * - `NO_COMMON_PLATFORM` if no platform satisfies the image, your constraints and your options.
 * - `DIGEST_MISMATCH`, `NOT_AN_IMAGE` or `INVALID_ARCHIVE` if what a source holds cannot be used.
 * - The reason that the image did not resolve, such as `NOT_FOUND` or `UNREACHABLE`, if no fallback applies.
 * @example A complete program
 * {@includeCode ../../examples/quick-start.ts}
 * @group Placing
 */
export function placeService<T extends SwarmServiceLike>(
  spec: T,
  options: ServiceOptions<NoInfer<T> | SwarmServiceLike> & CallOptions = {},
): Promise<Placed<T>> {
  return resolveAndPlace(swarm, spec, options);
}

/**
 * Resolves the images of a Kubernetes workload and returns the object with the node affinity that the images need. The
 * manual's [Kubernetes](../../docs/kubernetes.md) page shows what it writes.
 * @example
 * ```ts
 * import { kubernetesCluster, placeWorkload } from 'image-placement';
 *
 * const pod = {
 *   apiVersion: 'v1',
 *   kind: 'Pod',
 *   metadata: { name: 'web' },
 *   spec: { containers: [{ name: 'web', image: 'nginx:1.27' }] },
 * };
 * const cluster = kubernetesCluster();
 * const { spec, warnings } = await placeWorkload(pod, { cluster });
 * for (const { message } of warnings) console.warn(message);
 * console.log(spec); // The whole Pod, ready for the API server.
 * ```
 * @param object - A workload such as a Deployment, an array or a `List` of objects, or a bare pod spec. It is not
 * modified. Any other Kubernetes object comes back unchanged, with a `NOT_PLACED` warning if it names an image.
 * @returns The whole object to submit, in `spec`, with the platforms that it may run on and any warnings.
 * @throws A {@link PlacementError} with one of these [codes](../../docs/errors.md):
 * - `INVALID_SPEC`, `INVALID_REFERENCE` or `INVALID_OPTION` if the object, an image's name or an option is malformed.
 * - `NO_COMMON_PLATFORM` if no platform satisfies all the images of a pod, its selectors and your options.
 * - `DIGEST_MISMATCH`, `NOT_AN_IMAGE` or `INVALID_ARCHIVE` if what a source holds cannot be used.
 * - The reason that an image did not resolve, such as `NOT_FOUND` or `UNREACHABLE`, if no fallback applies.
 * @group The one call
 */
export function placeWorkload<T extends KubernetesObjectLike | PodSpecLike | readonly KubernetesObjectLike[]>(
  object: T,
  options: WorkloadOptions<NoInfer<T> | KubernetesObjectLike | PodSpecLike> & CallOptions = {},
): Promise<Placed<T>> {
  return resolveAndPlace(kubernetes, object, options);
}

/**
 * Does what {@link placeService} does, with images that you have already resolved. It does no I/O, and the same input
 * always gives the same output.
 * @example
 * ```ts
 * import { findImages, placeServiceSync, resolveImages } from 'image-placement';
 *
 * const service = {
 *   Name: 'web',
 *   TaskTemplate: { ContainerSpec: { Image: 'nginx:1.27' } },
 * };
 * const images = await resolveImages(findImages(service));
 * const { spec } = placeServiceSync(service, { images });
 * ```
 * @param spec - A `ServiceSpec`, as the Engine API and dockerode take it. It is not modified.
 * @returns The spec to submit, with the platforms that it may run on and any warnings.
 * @throws A {@link PlacementError}, in the same cases as {@link placeService}. If `images` holds an error for the
 * service's image and no fallback applies, the call fails with that error's code.
 * @example Many services in one batch
 * {@includeCode ../../examples/place-batch.ts}
 * @group Placing
 */
export function placeServiceSync<T extends SwarmServiceLike>(
  spec: T,
  options: ServiceOptions<NoInfer<T> | SwarmServiceLike> & ResolvedImagesOption,
): Placed<T> {
  return placeResolved(swarm, spec, options);
}

/**
 * Does what {@link placeWorkload} does, with images that you have already resolved. It does no I/O, and the same input
 * always gives the same output.
 * @example
 * ```ts
 * import { findImages, placeWorkloadSync, resolveImages } from 'image-placement';
 *
 * const pod = { containers: [{ name: 'web', image: 'nginx:1.27' }] };
 * const images = await resolveImages(findImages(pod));
 * const { spec } = placeWorkloadSync(pod, { images });
 * ```
 * @param object - A workload such as a Deployment, an array or a `List` of objects, or a bare pod spec. It is not modified.
 * @returns The whole object to submit, in `spec`, with the platforms that it may run on and any warnings.
 * @throws A {@link PlacementError}, in the same cases as {@link placeWorkload}. If `images` holds an error for one of
 * the object's images and no fallback applies, the call fails with that error's code.
 * @example A cdk8s chart
 * {@includeCode ../../examples/cdk8s.ts}
 * @group Placing
 */
export function placeWorkloadSync<T extends KubernetesObjectLike | PodSpecLike | readonly KubernetesObjectLike[]>(
  object: T,
  options: WorkloadOptions<NoInfer<T> | KubernetesObjectLike | PodSpecLike> & ResolvedImagesOption,
): Placed<T> {
  return placeResolved(kubernetes, object, options);
}

/**
 * Lists the images that placing a Swarm service or a Kubernetes object would resolve. Resolve them with
 * {@link resolveImages} before you call {@link placeServiceSync} or {@link placeWorkloadSync}.
 * @example
 * ```ts
 * import { findImages } from 'image-placement';
 *
 * const pod = {
 *   initContainers: [{ name: 'init', image: 'busybox:1.37' }],
 *   containers: [{ name: 'web', image: 'nginx:1.27' }],
 * };
 * console.log(findImages(pod));
 * ```
 * @param spec - A `ServiceSpec`, a Kubernetes object, an array or a `List` of objects, or a bare pod spec.
 * @param options - Give the same values that you will place with. With `repin`, a pinned image is listed by its tag.
 * @returns The image names, without duplicates.
 * @throws A {@link PlacementError} with the code `INVALID_SPEC` or `INVALID_OPTION` if the spec or an option is
 * malformed.
 * @example Many services in one batch
 * {@includeCode ../../examples/place-batch.ts}
 * @group Placing
 */
export function findImages(
  spec: SwarmServiceLike | KubernetesObjectLike | PodSpecLike | readonly KubernetesObjectLike[],
  options: Pick<WorkloadOptions<unknown>, 'pin' | 'repin' | 'overrides' | 'customResources'> = {},
): string[] {
  const settings = readOptions(options);
  const scheduler = detect(asList(spec))?.scheduler;
  if (!scheduler) throw wrongKind(spec);
  return unique(findUses(scheduler, asList(spec), settings).map((use) => nameToResolve(use, settings)));
}

export async function resolveAndPlace<T>(scheduler: Scheduler, value: T, options: object): Promise<Placed<T>> {
  const settings = readOptions(options);
  if (scheduler !== kubernetes || !isList(value)) return placeWith(scheduler, value, settings);
  const list = placeWith(scheduler, asList(value), { ...settings, previous: asList(settings.previous) });
  return fromList(await list.catch(throwFromList));
}

/** Asks the cluster, resolves the images of a spec or a list, and runs the pipeline. */
export async function placeWith<T>(scheduler: Scheduler, value: T, given: CallSettings): Promise<Placed<T>> {
  checkRecognised(scheduler, value);
  const members = itemsOfList(scheduler, value);
  const specs = members?.map(withImpliedFields) ?? [value];
  const secretsOf = members && scheduler.files.pullSecretFinder?.(specs);
  const items = specs.map((spec, at) => {
    const uses = inMember(members?.[at]?.path ?? [], () => findUses(scheduler, spec, given));
    return { scheduler, spec, uses, secrets: secretsOf?.(spec, uses) ?? [] };
  });
  const withImages = items.filter(({ uses }) => uses.length > 0);
  // A fallback that this scheduler cannot use fails here, before any registry is asked.
  if (withImages.length > 0) settingsFor(scheduler, given);

  const batch = await Batch.open(given);
  await batch.learnCluster(withImages);
  const [live] = await Promise.all([
    given.previous ? undefined : batch.cluster?.live(withImages.map(({ spec }) => spec)),
    batch.learnSecrets(withImages, specs),
  ]);
  const { settings } = batch;
  const liveOf = new Map(withImages.map((item, at) => [item, live?.[at]]));
  const passedFor = members ? counterpartIn(scheduler, given.previous) : () => given.previous;
  for (const item of withImages)
    item.uses = withRunningTags(scheduler, item.uses, liveOf.get(item) ?? passedFor(item.spec), settings);
  const answers = await batch.resolve(withImages);
  const inputs = items.map((item) => ({
    answers: answers.get(item) ?? new Map(),
    ...(live && { previous: liveOf.get(item) }),
  }));
  const input = { answers: new Map(), previous: given.previous, ...(members ? { items: inputs } : inputs[0]) };
  const result = place(scheduler, value, settings, input);
  const { placed } = orThrow(Array.isArray(result) ? result.map((error) => batch.explain(error)) : result);
  return batch.cluster ? { ...placed, warnings: [...batch.warnings, ...placed.warnings] } : placed;
}

/** Finds a spec's live version in a list. */
function counterpartIn(scheduler: Scheduler, list: unknown): (spec: unknown) => unknown {
  const live = (itemsOfList(scheduler, list) ?? []).map(withImpliedFields);
  const counterpartsOf = counterpartFinder(live.map((object) => ({ name: scheduler.identify(object), object })));
  return (spec) => counterpartsOf(scheduler.identify(spec))[0]?.object;
}

function placeResolved<T>(scheduler: Scheduler, value: T, options: object): Placed<T> {
  const settings = readOptions(options);
  const { images: answers, previous, cluster } = settings;
  if (!answers) throw invalidOption('`images` must be the Map from `resolveImages`.', ['images']);
  if (cluster)
    throw invalidOption('A synchronous function cannot ask a `cluster`. Pass `nodes` and `previous`.', ['cluster']);
  const run = <V>(spec: V, live: unknown): Placed<V> => {
    checkRecognised(scheduler, spec);
    return orThrow(place(scheduler, spec, settings, { answers, previous: live })).placed;
  };
  if (scheduler !== kubernetes || !isList(value)) return run(value, previous);
  try {
    return fromList(run(asList(value), asList(previous)));
  } catch (error) {
    return throwFromList(error);
  }
}

// An array of Kubernetes objects is placed as a `List` of them.

function asList(value: unknown): unknown {
  return isList(value) ? { apiVersion: 'v1', kind: 'List', items: value } : value;
}

function fromList<T>(placed: Placed<unknown>): Placed<T> {
  const warnings = placed.warnings.map((warning) => ({ ...warning, message: withoutItems(warning.message) }));
  return { ...placed, spec: getIn(placed.spec, ['items']) as T, warnings };
}

function throwFromList(error: unknown): never {
  if (!(error instanceof PlacementError) || error.path?.[0] !== 'items') throw error;
  const { code, message, image, path, cause } = error;
  throw new PlacementError(code, withoutItems(message), { image, path: path.slice(1), cause });
}

function withoutItems(message: string): string {
  return message.replace(/^items(?=\[)/, '');
}
