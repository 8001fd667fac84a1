import { hasCode, PlacementError, withNote } from '../errors.js';
import { redact } from '../http/failure.js';
import { isImageId, isSameReference, parseReference } from '../image/reference.js';
import type { LocalBuild } from '../placement/settings.js';
import { swarm } from '../schedulers/swarm/scheduler.js';
import { inAnyCase } from '../schedulers/swarm/service.js';
import {
  clientEngine,
  type DockerodeLike,
  type Engine,
  engineAt,
  engineError,
  type EngineReply,
  type EngineRequest,
} from '../sources/engine/connection.js';
import { currentContext } from '../sources/engine/context.js';
import { findBuild } from '../sources/engine/engine.js';
import { cached, type Fields, getIn, isFields, isList, listIn, textIn, unique } from '../util/data.js';
import { applyEdits } from '../util/edits.js';
import { ClusterRequests, type ClusterSession, LIVE_UNKNOWN, NODES_UNKNOWN, NOT_LISTED } from './cluster.js';

/** For more services than this, one list costs less than a request for each. */
const MOST_SINGLE_READS = 8;
/** A list of tasks has the whole spec of each. */
const MAX_LIST_BYTES = 256 * 2 ** 20;
const MAY_APPLY = 'It may still apply the spec, so check the service';

interface Build extends LocalBuild {
  imageId: unknown;
}

export async function openSwarm(
  client: DockerodeLike | undefined,
  timeoutMs: number,
  signal: AbortSignal | undefined,
): Promise<SwarmSession> {
  const context = client ? undefined : await currentContext(process.env);
  const engine = client ? clientEngine(client) : engineAt(context?.host, context);
  return new SwarmSession(engine, new ClusterRequests(`The ${engine.title}`, timeoutMs, signal));
}

export class SwarmSession implements ClusterSession {
  readonly scheduler = swarm;
  readonly #replies = new Map<string, Promise<unknown>>();
  readonly #builds = new Map<string, Promise<Build | undefined>>();

  constructor(
    private readonly engine: Engine,
    private readonly requests: ClusterRequests,
  ) {}

  warnings: ClusterSession['warnings'] = () => this.requests.warnings();

  nodes(): Promise<unknown[]> {
    return this.#list('/nodes', NODES_UNKNOWN);
  }

  /** Starts the request that `nodes` will wait for. A failure ends the session's other requests, and is reported by them. */
  requestNodes(): void {
    this.#getOnce('/nodes').catch(() => undefined);
  }

  async workloads(withTasks: boolean): Promise<unknown[]> {
    const paths = withTasks ? ['/services', '/tasks'] : ['/services'];
    return (await Promise.all(paths.map((path) => this.#list(path, withTasks ? NOT_LISTED : LIVE_UNKNOWN)))).flat();
  }

  async live(specs: readonly unknown[]): Promise<unknown[]> {
    const all = specs.length > MOST_SINGLE_READS ? await this.workloads(false) : undefined;
    const byName = all && new Map(all.map((service) => [nameOf(service), service]));
    const read = async (spec: unknown): Promise<unknown> => {
      const name = nameIn(spec);
      const service = name && (byName ? byName.get(name) : await this.#service(name));
      return service ? this.#withNetworkNames(service, spec) : undefined;
    };
    return Promise.all(specs.map(read));
  }

  localBuild(image: string): Promise<Build | undefined> {
    return cached(this.#builds, image, async () => {
      const query = { image, reference: isImageId(image) ? undefined : parseReference(image) };
      const effect = 'a local build is not found';
      const found = await this.requests.run((signal) =>
        findBuild(this.engine, query, signal).catch((error: unknown) => {
          if (hasCode(error, 'DENIED')) this.requests.refused('GET /images', effect);
          else if (!hasCode(error, 'NOT_FOUND')) throw error;
          return undefined;
        }),
      );
      const info = found && (await this.#read('/info', effect));
      const [id, name] = [textIn(info, ['Swarm', 'NodeID']), textIn(info, ['Name'])];
      if (!found || !id) return undefined;
      const runsElsewhere = (await this.#runningTasks()).some(
        (task) =>
          getIn(task, ['NodeID']) !== id && isSameReference(textIn(task, ['Spec', 'ContainerSpec', 'Image']), image),
      );
      return {
        platforms: found.platforms,
        rules: [`node.id==${id}`],
        node: name ?? id,
        runsElsewhere,
        imageId: found.id,
      };
    });
  }

  async #runningTasks(): Promise<unknown[]> {
    const filters = JSON.stringify({ 'desired-state': ['running'] });
    const tasks = await cached(this.#replies, 'running tasks', () => this.get('/tasks', { filters }));
    if (!isList(tasks)) this.requests.refused('GET /tasks', 'no other node is taken to hold a local build');
    return isList(tasks) ? tasks.filter(isRunning) : [];
  }

  /** Whether placing has found this image to be a local build. */
  async isLocalBuild(image: string): Promise<boolean> {
    return (await this.#builds.get(image)) !== undefined;
  }

  /** Whether a service's containers were made from an earlier build. A local build has no digest, so no spec shows that. */
  async wasRebuilt(image: string, serviceId: string): Promise<boolean> {
    const build = await this.localBuild(image);
    const ids = await this.#imagesOfContainers(serviceId);
    if (!ids) this.requests.refused('GET /containers', 'a local build restarts at each deployment, in case it is new');
    return ids?.some((id) => id !== build?.imageId) ?? true;
  }

  /** Whether a service's containers were made from this digest. `undefined` if this engine has none of them. */
  async runsDigest(digest: string, serviceId: string): Promise<boolean | undefined> {
    const ids = (await this.#imagesOfContainers(serviceId)) ?? [];
    // In the containerd store, an image's id is its digest.
    const others = ids.filter((id) => id !== digest);
    const images = await Promise.all(others.map((id) => this.get(`/images/${encodeURIComponent(id)}/json`)));
    if (ids.length === 0 || images.includes('forbidden')) return undefined;
    return images.every((image) => listIn(image, ['RepoDigests']).some((name) => String(name).endsWith(`@${digest}`)));
  }

  /** Never cached. Gives `undefined` if we may not list tasks. */
  async tasksOf(serviceId: string): Promise<readonly unknown[] | undefined> {
    const tasks = await this.get('/tasks', { filters: JSON.stringify({ service: [serviceId] }) });
    return isList(tasks) ? tasks : undefined;
  }

  /** When the oldest of a service's running tasks started, in milliseconds since 1970. */
  async runningSince(serviceId: string): Promise<number | undefined> {
    const running = (await this.tasksOf(serviceId))?.filter(isRunning) ?? [];
    const times = running.map((task) => Date.parse(textIn(task, ['Status', 'Timestamp']) ?? ''));
    return times.filter(Number.isFinite).sort((a, b) => a - b)[0];
  }

  /** The image ids of a service's running containers on this engine, or else of its last one. */
  async #imagesOfContainers(serviceId: string): Promise<string[] | undefined> {
    const filters = JSON.stringify({ label: [`com.docker.swarm.service.id=${serviceId}`] });
    const containers = await this.get('/containers/json', { all: '1', filters });
    if (!isList(containers)) return undefined;
    const running = containers.filter((container) => getIn(container, ['State']) === 'running');
    // The engine lists the newest container first.
    const latest = running.length > 0 ? running : containers.slice(0, 1);
    return unique(latest.flatMap((container) => textIn(container, ['ImageID']) ?? []));
  }

  /** Reads afresh. Gives `undefined` for what does not exist, and `'forbidden'` for a 403. */
  get(path: string, query: Record<string, string> = {}): Promise<unknown> {
    return this.requests.run(async (signal) => {
      const reply = await this.engine.send({ path, query, maxBytes: MAX_LIST_BYTES }, signal);
      const { status, document } = reply;
      if (status === 200) return document;
      if (status === 403) return 'forbidden';
      // The engine also takes a name for the start of an id, and several ids may start with a short one.
      if (status === 404 || messageIn(reply).includes('is ambiguous')) return undefined;
      const problem = `answered HTTP ${status} for ${path}${quoted(reply, [])}`;
      throw engineError(this.engine, status === 401 ? 'DENIED' : 'UNREACHABLE', problem, undefined);
    });
  }

  /** Creates or updates a service. Gives `'conflict'` if someone has created, changed or removed it since we read it. */
  write(request: EngineRequest, secrets: readonly string[]): Promise<unknown> {
    return this.requests.run(async (signal) => {
      const reply = await this.engine.send(request, signal).catch((error: unknown) => {
        throw hasCode(error, 'UNREACHABLE') ? withNote(error, `${MAY_APPLY}.`) : error;
      });
      const { status, document } = reply;
      if (status === 200) return document;
      const said = messageIn(reply);
      if (/update out of sequence|name conflicts|service \S+ not found/.test(said)) return 'conflict';
      // Older engines answer 500 both for a spec that they refuse and for a swarm that has lost its quorum.
      const isDown = status > 501 || /does not have a leader|deadline exceeded/.test(said);
      const code = isDown ? 'UNREACHABLE' : status === 401 || status === 403 ? 'DENIED' : 'INVALID_SPEC';
      const problem = isDown
        ? `answered HTTP ${status}${quoted(reply, secrets)}. ${MAY_APPLY}`
        : `refused the service${quoted(reply, secrets)}`;
      throw engineError(this.engine, code, problem, undefined);
    }, MAY_APPLY);
  }

  async #service(name: string): Promise<unknown> {
    // Any other text names no service, and must not change the path of our request.
    const service = /^[a-z0-9][\w.-]*$/i.test(name) ? await this.#read(`/services/${name}`, LIVE_UNKNOWN) : undefined;
    // It may be a service whose id starts with the name.
    return nameOf(service) === name ? service : undefined;
  }

  /** The engine stores a network's id. So that the two can be compared, this gives it the name that `wanted` uses. */
  async #withNetworkNames(service: unknown, wanted: unknown): Promise<unknown> {
    const targetsIn = (spec: unknown): { path: (string | number)[]; target: string }[] =>
      [['TaskTemplate', 'Networks'], ['Networks']].flatMap((path) =>
        listIn(spec, path).map((network, at) => ({
          path: [...path, at, 'Target'],
          target: textIn(network, ['Target']) ?? '',
        })),
      );
    const named = unique(targetsIn(wanted).map(({ target }) => target));
    const others = targetsIn(getIn(service, ['Spec'])).filter(
      ({ target }) => named.length > 0 && !named.includes(target),
    );
    const edits = others.map(async ({ path, target }) => {
      const effect = 'a change of network may be taken for a restart';
      const network = await this.#read(`/networks/${encodeURIComponent(target)}`, effect);
      return { path: ['Spec', ...path], value: textIn(network, ['Name']) ?? target };
    });
    return applyEdits(service, await Promise.all(edits));
  }

  async #list(path: string, effect: string): Promise<Fields[]> {
    const reply = await this.#getOnce(path);
    if (isList(reply)) return reply.filter(isFields);
    if (reply !== 'forbidden')
      throw new PlacementError('UNREACHABLE', `The ${this.engine.title} gave no list for ${path}. Check its address.`);
    this.requests.refused(`GET ${path}`, effect);
    return [];
  }

  async #read(path: string, effect: string): Promise<unknown> {
    const reply = await this.#getOnce(path);
    if (reply === 'forbidden') this.requests.refused(`GET /${path.split('/')[1]}`, effect);
    return isFields(reply) ? reply : undefined;
  }

  #getOnce(path: string): Promise<unknown> {
    return cached(this.#replies, path, () => this.get(path));
  }
}

/** Swarm ignores the case of a service's name, and of the field that holds it. */
function nameIn(spec: unknown): string | undefined {
  const name = inAnyCase(spec, 'Name');
  return typeof name === 'string' ? name.toLowerCase() : undefined;
}

function isRunning(task: unknown): boolean {
  return getIn(task, ['Status', 'State']) === 'running';
}

function nameOf(service: unknown): string | undefined {
  return nameIn(getIn(service, ['Spec']));
}

function messageIn({ document }: EngineReply): string {
  return Buffer.isBuffer(document) ? document.toString() : (textIn(document, ['message']) ?? '');
}

function quoted(reply: EngineReply, secrets: readonly string[]): string {
  const said = redact(messageIn(reply).trim(), secrets).replace(/\.$/, '');
  return said && `: ${said}`;
}
