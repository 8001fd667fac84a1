import pLimit from 'p-limit';
import { type Fields, isFields, listIn, unique } from '../data.js';
import { Deadline } from '../deadline.js';
import { type ErrorCode, optionName, type PlacementError } from '../errors.js';
import { platformsOf } from '../image/source.js';
import { formatPlatform } from '../platform/platform.js';
import { type ImageReference, qualifiedName, tryParseReference } from '../reference/reference.js';
import { parseJson, printable } from '../text.js';
import { walkConfig } from './assemble.js';
import { type Engine, engineError, findEngine, getFromEngine } from './engine-connection.js';
import type { FindImage, ImageQuery } from './finder.js';

const REQUESTS_AT_ONCE = 16;

export function engineFinder(host: string | undefined, timeoutMs: number): FindImage {
  const engine = findEngine(host);
  const limit = pLimit(REQUESTS_AT_ONCE);
  let timedOutAt = 0;

  return async (query, signal) => {
    const { image, reference } = query;
    const tooSlow = `did not answer within ${timeoutMs} ms. Check it, or raise ${optionName('timeoutMs')}`;
    const timedOut = (): Error => engineError(engine, 'TIMEOUT', tooSlow, image);
    const queuedAt = performance.now();
    const details = await limit(async () => {
      // Waiting in the queue does not count as time. But once one request times out, all that were waiting fail too.
      if (timedOutAt > queuedAt) throw timedOut();
      const giveUp = (): Error => {
        timedOutAt = performance.now();
        return timedOut();
      };
      return new Deadline(timeoutMs).run(giveUp, signal, (own) => inspect(engine, query, own.toAbortSignal()));
    });

    const { Os: os, Architecture: architecture, Variant: variant, OsVersion: version } = details;
    const config = JSON.stringify({ os, architecture, variant, 'os.version': version });
    const manifests = await walkConfig(Buffer.from(config), image);
    const platforms = platformsOf(manifests);
    const digest = reference && (reference.digest ?? repositoryDigest(details, reference));
    const message =
      `${image} was found in the Docker Engine at ${engine.host}, which sees only the platform that it holds ` +
      `(${platforms.map(formatPlatform).join()}). Other nodes may lack the image: push it, or load it on each.`;
    const warnings = [{ code: 'LOCAL_IMAGE' as const, message, image }];
    return { ...(digest && { digest }), kind: 'manifest', platforms, manifests, warnings };
  };
}

async function inspect(engine: Engine, { image, reference }: ImageQuery, signal: AbortSignal): Promise<Fields> {
  // The full name, since an engine takes a short one such as `cafe` for the start of an image id.
  const name = reference?.digest ? `${qualifiedName(reference)}@${reference.digest}` : image;
  const { status, body } = await getFromEngine(engine, `/images/${encodeURI(name)}/json`, image, signal);
  const document = parseJson(body);
  const fail = (code: ErrorCode, problem: string): PlacementError => engineError(engine, code, problem, image);

  if (status === 404) throw fail('NOT_FOUND', `does not hold ${image}. Build, pull or load it`);
  if (status !== 200) {
    const said = isFields(document) && typeof document.message === 'string' ? document.message : body.toString();
    const code = status === 401 || status === 403 ? 'DENIED' : 'UNREACHABLE';
    throw fail(code, `answered ${status} for ${image} (${printable(said)}). Check its address and its log`);
  }
  if (!isFields(document) || !document.Os || !document.Architecture) {
    throw fail(
      'INVALID_MANIFEST',
      `names no platform for ${image}. Use an archive of it, or ${optionName('overrides')}`,
    );
  }
  return document;
}

/** If an image was pulled by several digests, the engine does not say which one its tag has, so none is given. */
function repositoryDigest(details: Fields, reference: ImageReference): string | undefined {
  const digests = listIn(details, ['RepoDigests']).flatMap((text) => {
    const other = typeof text === 'string' ? tryParseReference(text) : undefined;
    return other?.digest && qualifiedName(other) === qualifiedName(reference) ? other.digest : [];
  });
  return unique(digests).length === 1 ? digests[0] : undefined;
}
