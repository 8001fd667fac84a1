import type { ErrorCode, PlacementError } from '../../errors.js';
import { formatPlatform } from '../../image/platform.js';
import { qualifiedName } from '../../image/reference.js';
import { platformsOf } from '../../image/source.js';
import { type Fields, isFields, textIn } from '../../util/data.js';
import { printable } from '../../util/text.js';
import type { FindImage, ImageQuery } from '../archive/finder.js';
import { clientEngine, type DockerodeLike } from './client.js';
import { type Engine, engineAt, engineError } from './connection.js';
import { isInContainerdStore, readShape, repositoryDigest } from './image.js';
import { EngineQueue } from './queue.js';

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

async function describe(engine: Engine, { image, reference }: ImageQuery, signal: AbortSignal): Promise<Fields> {
  // The full name, since an engine takes a short one such as `cafe` for the start of an image id.
  const name = reference?.digest ? `${qualifiedName(reference)}@${reference.digest}` : image;
  async function inspect(query: Record<string, string>): Promise<Fields> {
    const { status, document } = await engine.get(`/images/${encodeURI(name)}/json`, query, image, signal);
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
