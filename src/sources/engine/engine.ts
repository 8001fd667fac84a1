import pLimit from 'p-limit';
import type { ErrorCode, PlacementError } from '../../errors.js';
import { manifestKind } from '../../image/manifest.js';
import { formatPlatform, type Platform } from '../../image/platform.js';
import { type ImageReference, isDigest, qualifiedName, tryParseReference } from '../../image/reference.js';
import { type ImageManifest, platformsOf } from '../../image/source.js';
import { type ImageShape, platformFromConfig } from '../../image/walk.js';
import { Deadline } from '../../util/abort.js';
import { fieldOf, type Fields, isFields, listIn, textIn, unique, valueAt } from '../../util/data.js';
import { printable } from '../../util/text.js';
import type { FindImage, ImageQuery } from '../archive/finder.js';
import { clientEngine, type DockerodeLike, type Engine, engineAt, engineError } from './connection.js';

// Finds an image in a Docker Engine. Docker's classic image store holds one platform of an image. Its containerd store
// can hold several, but describes only the engine's own platform unless it is asked for `manifests`.

const REQUESTS_AT_ONCE = 16;

export function engineFinder(hostOrClient: string | DockerodeLike | undefined, timeoutMs: number): FindImage {
  const engine = typeof hostOrClient === 'object' ? clientEngine(hostOrClient) : engineAt(hostOrClient);
  const queue = new EngineQueue(timeoutMs);

  return async (query, signal) => {
    const { image, reference } = query;
    const fail = (code: ErrorCode, problem: string): PlacementError => engineError(engine, code, problem, image);
    const timedOut = (): Error =>
      fail('TIMEOUT', `did not answer within ${timeoutMs} ms. Check it, or raise \`timeoutMs\``);
    const details = await queue.run((own) => describe(engine, query, own), timedOut, signal);

    const shape = readShape(details, image);
    if (!shape) {
      throw fail('INVALID_MANIFEST', `names no platform for ${image}. Use an archive of it, or \`overrides\``);
    }
    const platforms = platformsOf(shape.manifests.filter(({ present }) => present !== false));
    if (platforms.length === 0)
      throw fail('NOT_FOUND', `holds the index of ${image}, but none of its platforms. Pull it again`);
    const digest = reference && (reference.digest ?? repositoryDigest(details, reference));
    const message =
      `${image} was found in the ${engine.title}, which sees only the platform${platforms.length > 1 ? 's' : ''} that it holds ` +
      `(${platforms.map(formatPlatform).join(', ')}). Other nodes may lack the image: push it, or load it on each.`;
    return { ...(digest && { digest }), ...shape, platforms, warnings: [{ code: 'LOCAL_IMAGE', message, image }] };
  };
}

/** Describes an image that was built on this engine, or loaded into it; `undefined` if a registry has had it. */
export async function findBuild(
  engine: Engine,
  query: ImageQuery,
  signal: AbortSignal,
): Promise<{ id: unknown; platforms: Platform[] } | undefined> {
  const { image, reference } = query;
  const details = await describe(engine, query, signal);
  const isOurs = (other: ImageReference | undefined): boolean =>
    !!other && !!reference && qualifiedName(other) === qualifiedName(reference);
  const wasInRegistry = isInContainerdStore(details)
    ? wasPulled(details, isOurs)
    : referencesIn(details, 'RepoDigests').some(isOurs);
  const held = readShape(details, image)?.manifests.filter(({ present }) => present !== false) ?? [];
  return wasInRegistry || reference?.digest || held.length === 0
    ? undefined
    : { id: details.Id, platforms: platformsOf(held) };
}

async function describe(engine: Engine, { image, reference }: ImageQuery, signal: AbortSignal): Promise<Fields> {
  // Send the full name, since an engine reads a short one such as `cafe` as the start of an image id.
  const name = reference?.digest ? `${qualifiedName(reference)}@${reference.digest}` : image;
  async function inspect(query: Record<string, string>): Promise<Fields> {
    const { status, document } = await engine.send({ path: `/images/${encodeURI(name)}/json`, query, image }, signal);
    if (status === 200) return isFields(document) ? document : {};
    if (status === 404) throw engineError(engine, 'NOT_FOUND', `does not hold ${image}. Build, pull or load it`, image);
    const said = Buffer.isBuffer(document)
      ? document.toString()
      : (textIn(document, ['message']) ?? JSON.stringify(document));
    const problem = `answered ${status} for ${image} (${printable(said)}). Check its address and its log`;
    throw engineError(engine, status === 401 || status === 403 ? 'DENIED' : 'UNREACHABLE', problem, image);
  }
  const details = await inspect({});
  return isInContainerdStore(details) ? inspect({ manifests: '1' }) : details;
}

/** An image's id is its config's digest in the classic store, and its top-level manifest's in the containerd store. */
function isInContainerdStore(details: Fields): boolean {
  const isOwnId = ({ digest }: ImageReference): boolean => digest === details.Id;
  return Boolean(details.Descriptor) || details.Os === '' || referencesIn(details, 'RepoDigests').some(isOwnId);
}

/** Gives `undefined` if the engine names no platform. */
function readShape(details: Fields, image: string): ImageShape | undefined {
  const entries = imageEntries(details);
  if (entries.length === 0) {
    const { Os: os, Architecture: architecture, Variant: variant, OsVersion: version } = details;
    if (!os || !architecture) return undefined;
    const platform = platformIn({ os, architecture, variant, 'os.version': version }, image);
    return { kind: 'manifest', manifests: [{ platform }] };
  }
  const manifests: ImageManifest[] = [];
  for (const entry of entries) {
    const platform = [
      ['ImageData', 'Platform'],
      ['Descriptor', 'platform'],
    ]
      .map((path) => valueAt(entry, path))
      .find((one) => textIn(one, ['os']) && textIn(one, ['os']) !== 'unknown');
    const digest = textIn(entry, ['Descriptor', 'digest']);
    const fields = { ...(isDigest(digest) && { digest }), present: fieldOf(entry, 'Available') === true };
    if (platform) manifests.push({ platform: platformIn(platform, image), ...fields });
  }
  const isIndex = entries.length > 1 || manifestKind(textIn(details, ['Descriptor', 'mediaType'])) === 'index';
  return manifests.length > 0 ? { kind: isIndex ? 'index' : 'manifest', manifests } : undefined;
}

function imageEntries(details: Fields): unknown[] {
  return listIn(details, ['Manifests']).filter((entry) => fieldOf(entry, 'Kind') === 'image');
}

function platformIn(fields: unknown, image: string): Platform {
  return platformFromConfig(Buffer.from(JSON.stringify(fields)), image);
}

/**
 * The registry's digest. There is none if the image was pulled by several, as the engine does not say which is the
 * tag's.
 */
function repositoryDigest(details: Fields, reference: ImageReference): string | undefined {
  const isOurs = (other: ImageReference | undefined): boolean =>
    !!other && qualifiedName(other) === qualifiedName(reference);
  // The containerd store lists a digest for every tag, also for a local build that no registry has.
  if (isInContainerdStore(details) && !wasPulled(details, isOurs)) return undefined;
  const digests = unique(
    referencesIn(details, 'RepoDigests').flatMap((other) => (isOurs(other) ? (other.digest ?? []) : [])),
  );
  return digests.length === 1 ? digests[0] : undefined;
}

function wasPulled(details: Fields, isOurs: (other: ImageReference | undefined) => boolean): boolean {
  // Newer engines say where an image came from.
  if (details.Identity) {
    return listIn(details, ['Identity', 'Pull']).some((pull) =>
      isOurs(tryParseReference(textIn(pull, ['Repository']) ?? '')),
    );
  }
  // A build holds every platform that it lists. A pull leaves out those of other machines.
  const isPartial = imageEntries(details).some((entry) => fieldOf(entry, 'Available') === false);
  return isPartial && referencesIn(details, 'RepoTags').every(isOurs);
}

function referencesIn(details: Fields, field: string): ImageReference[] {
  return listIn(details, [field]).flatMap((text) => (typeof text === 'string' ? (tryParseReference(text) ?? []) : []));
}

/**
 * Limits the requests to one engine, and the time of each. Waiting in the queue does not count as time. One slow request
 * fails alone, but an engine that answers nothing fails the whole queue at once.
 */
class EngineQueue {
  readonly #limit = pLimit(REQUESTS_AT_ONCE);
  #sentSinceAnswer = 0;
  /** The time at which `#sentSinceAnswer` reached `REQUESTS_AT_ONCE`. */
  #stalledAt = Infinity;
  #foundSilentAt = 0;

  constructor(private readonly timeoutMs: number) {}

  run<T>(
    request: (signal: AbortSignal) => Promise<T>,
    timedOut: () => Error,
    signal: AbortSignal | undefined,
  ): Promise<T> {
    const queuedAt = performance.now();
    const giveUp = (): Error => {
      // Count the engine as silent only if a full set of requests has gone unanswered for half the time limit.
      if (performance.now() - this.#stalledAt > this.timeoutMs / 2) this.#foundSilentAt = performance.now();
      return timedOut();
    };
    return this.#limit(() => {
      if (this.#foundSilentAt > queuedAt) throw timedOut();
      this.#sentSinceAnswer += 1;
      if (this.#sentSinceAnswer === REQUESTS_AT_ONCE) this.#stalledAt = performance.now();
      return new Deadline(this.timeoutMs).run(giveUp, signal, (own) => {
        const aborted = own.toAbortSignal();
        return request(aborted).finally(() => {
          if (!aborted.aborted) [this.#sentSinceAnswer, this.#stalledAt] = [0, Infinity];
        });
      });
    });
  }
}
