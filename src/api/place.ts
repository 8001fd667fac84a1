import { isFields, unique } from '../data.js';
import type { PlacementError } from '../errors.js';
import { type ImageAnswers, resolveFrom, type ResolveOptions } from '../image/resolve.js';
import type { ImageSource, ResolvedImage } from '../image/source.js';
import type { ImageUse } from '../placement/decide.js';
import { tagToFollow } from '../placement/identity.js';
import { movesPin } from '../placement/pin.js';
import { checkOptionNames } from '../placement/settings.js';
import { withOwnClient } from '../registry/client.js';
import { readWorkloadSettings, type WorkloadOptions } from '../schedulers/kubernetes/place-pod.js';
import { placeWorkloadSync, workloadImages } from '../schedulers/kubernetes/place-workload.js';
import type { KubernetesObjectLike, PodSpecLike } from '../schedulers/kubernetes/workload.js';
import type { PlacementOptions } from '../schedulers/options.js';
import type { Placed } from '../schedulers/result.js';
import {
  placeServiceSync,
  readServiceSettings,
  serviceImages,
  type ServiceOptions,
} from '../schedulers/swarm/place-service.js';
import type { SwarmServiceLike } from '../schedulers/swarm/service.js';

/**
 * Resolves a Swarm service's image and returns the spec with the placement that the image needs. Call it before each
 * create and each update.
 * @example
 * {@includeCode ../../examples/quick-start.ts}
 * @example
 * {@includeCode ../../examples/swarm-update.ts}
 * @group Placing
 */
export async function placeService<T extends SwarmServiceLike>(
  spec: T,
  options: ServiceOptions<NoInfer<T>> & ResolveOptions = {},
): Promise<Placed<T>> {
  checkOptionNames(options);
  const uses = withPreviousTags(serviceImages(spec), options);
  if (uses.length > 0) readServiceSettings(options);
  return placeServiceSync(spec, { ...options, images: await resolveUses(uses, options) });
}

/**
 * Resolves the images of a Kubernetes workload, a `List` or a bare pod spec, and returns it with the node affinity
 * that they need. Any other object comes back unchanged.
 * @example
 * {@includeCode ../../examples/kubernetes-deployment.ts}
 * @group Placing
 */
export async function placeWorkload<T extends KubernetesObjectLike | PodSpecLike>(
  object: T,
  options: WorkloadOptions<NoInfer<T>> & ResolveOptions = {},
): Promise<Placed<T>> {
  checkOptionNames(options);
  const uses = withPreviousTags(workloadImages(object), options);
  if (uses.length > 0) readWorkloadSettings(options);
  return placeWorkloadSync(object, { ...options, images: await resolveUses(uses, options) });
}

/**
 * Lists the names to resolve before a synchronous form can place this spec or object.
 * @param options - With `repin`, a pinned image is listed by its tag.
 * @example
 * {@includeCode ../../examples/place-batch.ts}
 * @group Placing
 */
export function findImages(
  spec: SwarmServiceLike | KubernetesObjectLike | PodSpecLike,
  options: Pick<PlacementOptions, 'repin'> = {},
): string[] {
  checkOptionNames(options);
  return unique(usesIn(spec).map((use) => nameToResolve(use, options)));
}

/**
 * Resolves many images at once. An image that fails does not fail the call: its entry is the error.
 * @example
 * {@includeCode ../../examples/resolve-images.ts}
 * @group Resolving images
 */
export async function resolveImages(
  images: Iterable<string>,
  options: ResolveOptions = {},
): Promise<Map<string, ResolvedImage | PlacementError>> {
  checkOptionNames(options);
  return withSources(options, (sources) => resolveFrom(sources, images, options));
}

type BatchOptions = ResolveOptions & Pick<PlacementOptions, 'pin' | 'repin'>;

/** The answers for all of these specs, in one batch. */
export function resolveSpecs(specs: readonly unknown[], options: BatchOptions): Promise<ImageAnswers> {
  return resolveUses(specs.flatMap(usesIn), options);
}

function resolveUses(uses: readonly ImageUse[], options: BatchOptions): Promise<ImageAnswers> {
  return withSources(options, async (sources) => {
    const names = uses.map((use) => nameToResolve(use, options));
    const answers = await resolveFrom(sources, names, options);
    // Where a tag cannot move its digest, the digest stays, and its own platforms are needed.
    const staying = uses
      .filter(({ image }, at) => !answers.has(image) && !movesPin(answers.get(names[at] ?? ''), options.pin ?? false))
      .map(({ image }) => image);
    return staying.length > 0 ? new Map([...answers, ...(await resolveFrom(sources, staying, options))]) : answers;
  });
}

/** A tool may copy a `'digest-only'` pin from the live spec, whose record has the tag. */
function withPreviousTags(
  uses: ImageUse[],
  { repin, previous }: { repin?: boolean | undefined; previous?: unknown },
): ImageUse[] {
  if (!repin || !previous || !uses.some(({ image }) => image.includes('@'))) return uses;
  const running = usesIn(previous);
  return uses.map((use) => ({
    ...use,
    recordedTag: use.recordedTag ?? running.find(({ image }) => image === use.image)?.recordedTag,
  }));
}

function usesIn(spec: unknown): ImageUse[] {
  const isService = isFields(spec) && !spec.kind && ('TaskTemplate' in spec || 'Spec' in spec);
  return isService ? serviceImages(spec) : workloadImages(spec);
}

function nameToResolve({ image, recordedTag }: ImageUse, { repin }: BatchOptions): string {
  return (repin ? tagToFollow(image, recordedTag) : undefined) ?? image;
}

function withSources<T>(
  { sources }: ResolveOptions,
  work: (sources: readonly ImageSource[] | ((image: string) => readonly ImageSource[])) => Promise<T>,
): Promise<T> {
  return sources === undefined ? withOwnClient((registry) => work([registry])) : work(sources);
}
