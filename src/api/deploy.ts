import { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import { CLUSTER_OPTIONS } from '../cluster/cluster.js';
import { dockerodeSchema } from '../cluster/open.js';
import type { SwarmSession } from '../cluster/swarm.js';
import { invalidOption, isMistake, isRecoverable, PlacementError, type Warning } from '../errors.js';
import type { ImageDecision } from '../placement/decision.js';
import { checkRecognised } from '../schedulers/detect.js';
import type { Placed } from '../schedulers/result.js';
import { swarm } from '../schedulers/swarm/scheduler.js';
import { readService, type SwarmServiceLike } from '../schedulers/swarm/service.js';
import type { ServiceOptions } from '../schedulers/swarm/settings.js';
import {
  forcingUpdate,
  isAsLive,
  secretsInSpec,
  withForceUpdate,
  withLiveParts,
  withoutCliInit,
} from '../schedulers/swarm/stored.js';
import { isLoginMistake } from '../sources/credentials/provider.js';
import type { DockerodeLike } from '../sources/engine/connection.js';
import { RegistryClient } from '../sources/registry/client.js';
import { EMPTY_REGISTRY_AUTH, secretsInRegistryAuth } from '../sources/registry/logins.js';
import type { Sources } from '../sources/resolve.js';
import { cached, getIn, textIn, uniqueBy } from '../util/data.js';
import { applyEdits } from '../util/edits.js';
import { flagOr, readOption, signalOption, timeLimit } from '../util/options.js';
import { clientsFor, type Login, loginSchema, registryAuthFor, registryOf } from './logins.js';
import { type CallOptions, type CallSettings, optionsReader } from './options.js';
import { placeWith } from './place.js';

/**
 * Options of {@link deployService}: its own, and those of placing. The engine supplies `cluster` and `previous`.
 * @group Clusters
 */
export interface DeployOptions extends Omit<ServiceOptions<never>, 'previous'>, Omit<CallOptions, 'cluster'> {
  /**
   * The login for the image's registry, as dockerode takes it. It is used to look the image up, and is sent to Swarm
   * for the nodes to pull with. It takes the place of `credentials`.
   * @defaultValue the spec's own `authconfig`, else the logins of `docker login`
   */
  authconfig?: Login | null | undefined;
  /**
   * Whether to wait until the tasks run, or until a job is done. `true` waits up to five minutes, and a number for that
   * many milliseconds.
   * @defaultValue `false`
   */
  wait?: boolean | number | undefined;
  /**
   * The time limit for each request to the engine, in milliseconds.
   * @defaultValue `15000`
   */
  timeoutMs?: number | undefined;
}

/**
 * The result of {@link deployService}.
 * @group Clusters
 */
export interface Deployed<T> extends Placed<T> {
  /** The service's id. */
  id: string;
  /** What was done. With `'unchanged'`, nothing was sent. */
  action: 'created' | 'updated' | 'unchanged';
}

type DeploySettings = CallSettings & { sources: Sources };

const MAX_ATTEMPTS = 5;
const DEFAULT_WAIT_MS = 300_000;

const readDeployOptions = optionsReader({
  ...CLUSTER_OPTIONS,
  authconfig: v.nullish(loginSchema),
  wait: v.optional(flagOr<number>(timeLimit, DEFAULT_WAIT_MS, 0), false),
});

/**
 * Places a Swarm service for the cluster that it goes to, and creates or updates it. It sends nothing if nothing would
 * change. The manual's [Swarm](../../docs/swarm.md) page has the details.
 * @example
 * ```ts
 * import Docker from 'dockerode';
 * import { deployService } from 'image-placement';
 *
 * const service = {
 *   Name: 'web',
 *   TaskTemplate: { ContainerSpec: { Image: 'nginx:1.27' } },
 * };
 * const docker = new Docker();
 * const { action, warnings } = await deployService(docker, service);
 * for (const { message } of warnings) console.warn(message);
 * console.log(`web was ${action}`);
 * ```
 * @param docker - A dockerode instance for a manager of the swarm.
 * @param spec - The whole `ServiceSpec`, as you want it to be. The live service is found by its `Name`.
 * @returns The spec as it was placed, with the service's id and what was done.
 * @throws A {@link PlacementError}, in the same cases as {@link placeService}, and then nothing was deployed. Also:
 * - `UNREACHABLE`, `TIMEOUT`, `TLS` or `DENIED` if the engine is down, slow or refusing.
 * - `INVALID_SPEC` if the engine refuses the spec.
 * - With `wait`, `TASK_FAILED` or `TIMEOUT`, with what the tasks say. The service stays as it was deployed.
 * @group The one call
 */
export async function deployService<T extends SwarmServiceLike>(
  docker: DockerodeLike,
  spec: T,
  options: DeployOptions = {},
): Promise<Deployed<T>> {
  readOption(dockerodeSchema, docker, 'docker');
  const { settings: given, own } = readDeployOptions(options);
  for (const name of ['cluster', 'previous'] as const)
    if (given[name])
      throw invalidOption(`\`${name}\` cannot be used with \`deployService\`, which asks the engine.`, [name]);
  checkRecognised(swarm, spec);
  // dockerode's `CreateServiceOptions` has these beside the spec. They must not be stored with the service.
  const inSpec = readOption(v.nullish(loginSchema), getIn(spec, ['authconfig']), 'authconfig');
  const wanted = applyEdits(
    spec,
    ['authconfig', 'abortSignal', 'version'].map((name) => ({ path: [name], value: undefined })),
  );
  const signal = given.signal ?? readOption(signalOption, getIn(spec, ['abortSignal']), 'abortSignal');
  const settings = {
    ...given,
    signal,
    sourceOptions: { ...given.sourceOptions, signal },
    credentials: own.authconfig ?? given.credentials ?? inSpec ?? undefined,
    sources: given.sources ?? [clientFor(docker)],
  };

  const [{ openSwarm }, { isStalled, listTasks, waitForTasks }] = await Promise.all([
    import('../cluster/swarm.js'),
    import('../cluster/wait.js'),
  ]);
  for (let attempt = 1; attempt <= MAX_ATTEMPTS; attempt += 1) {
    const session = await openSwarm(docker, own.timeoutMs, signal);
    if (!settings.nodes) session.requestNodes();
    const [live] = await session.live([wanted]);
    const isHidden = !live && session.warnings().length > 0;
    const [liveId, liveSpec] = [textIn(live, ['ID']), getIn(live, ['Spec'])];
    const compared = withoutCliInit(liveSpec, wanted);
    const previous = applyEdits(live, [{ path: ['Spec'], value: compared }]);
    const placed = await placeOver(session, wanted, previous, settings);
    const before = own.wait && liveId ? await listTasks(session, liveId) : [];
    const login = (): Promise<string | undefined> => loginToSend(session, placed, liveSpec, settings);
    const isUnchanged = !!live && isAsLive(placed.spec, compared) && !(await isStalled(session, live, login));

    let id = liveId;
    const secrets = secretsInSpec(placed.spec);
    if (!id || !isUnchanged) {
      const registryAuth = await login();
      if (registryAuth) secrets.push(...secretsInRegistryAuth(registryAuth));
      const path = id ? `/services/${encodeURIComponent(id)}/update` : '/services/create';
      const query = id ? { version: String(getIn(live, ['Version', 'Index'])) } : undefined;
      const body = live ? withLiveParts(placed.spec, liveSpec) : placed.spec;
      const reply = await session.write({ path, query, body, registryAuth }, secrets);
      if (reply === 'conflict' && isHidden) throw new PlacementError('DENIED', CANNOT_UPDATE);
      // Someone else has written to the service since we read it, so we read it and place it again.
      if (reply === 'conflict') continue;
      id ??= textIn(reply, ['ID']) ?? '';
    }
    const action = !liveId ? 'created' : isUnchanged ? 'unchanged' : 'updated';
    const restarts = action === 'updated' && placed.restarts !== false;
    if (own.wait) await waitForTasks(session, { id, live, action, before, secrets, timeoutMs: own.wait, signal });
    return { ...placed, id, action, restarts };
  }
  const message = `The service was not deployed, because another writer changed it during each of ${MAX_ATTEMPTS} attempts. Try again later.`;
  throw new PlacementError('UNREACHABLE', message);
}

const CANNOT_UPDATE =
  'The service exists, but the Docker Engine does not let us GET /services, so we cannot update it. Grant that permission.';

/** Places a spec over the live service. With no digest in the live spec, only its containers show which build runs. */
async function placeOver<T>(
  session: SwarmSession,
  wanted: T,
  previous: unknown,
  settings: DeploySettings,
): Promise<Placed<T>> {
  const [id, liveSpec] = [textIn(previous, ['ID']), getIn(previous, ['Spec'])];
  const cluster = { scheduler: 'swarm', open: () => Promise.resolve(session) } as const;
  const place = (repin: boolean): Promise<Placed<T>> =>
    placeWith(swarm, withForceUpdate(wanted, liveSpec), { ...settings, cluster, previous, repin });
  const placed = await place(settings.repin);
  const { image } = readService(placed.spec);
  if (!id || placed.restarts || image.includes('@')) return placed;
  const warn = (...more: Warning[]): Warning[] =>
    uniqueBy([...session.warnings(), ...placed.warnings, ...more], ({ message }) => message);

  if (await session.isLocalBuild(image)) {
    if (!(await session.wasRebuilt(image, id))) return placed;
    return { ...placed, spec: forcingUpdate(placed.spec, liveSpec), warnings: warn(), changed: true, restarts: true };
  }
  const { digest, error } = placed.images[0] ?? {};
  if (!digest || error || settings.pin !== undefined) return placed;
  const isCurrent = await session.runsDigest(digest, id);
  if (isCurrent !== undefined) return isCurrent ? placed : place(true);
  if (await wasBuiltSince(await session.runningSince(id), `${image}@${digest}`, settings)) return place(true);
  const message = `The service runs ${image} with no digest, and has no container on this manager, so we cannot see whether the tag has moved. To deploy the tag's image and follow it from then on, pass \`repin\` once.`;
  return { ...placed, warnings: warn({ code: 'NOT_PINNED', message, image }) };
}

/**
 * An image that was built after a task started cannot be the one that the task runs. An earlier build date proves
 * nothing, since the push may have come much later.
 */
async function wasBuiltSince(startedAt: number | undefined, image: string, settings: DeploySettings): Promise<boolean> {
  const [client] = clientsFor(image, settings);
  if (!client || startedAt === undefined) return false;
  const inspected = await client.inspect(image, { signal: settings.signal }).catch((error: unknown) => {
    if (error instanceof PlacementError && isRecoverable(error)) return undefined;
    throw error;
  });
  return Date.parse(inspected?.created ?? '') > startedAt;
}

/**
 * The value of X-Registry-Auth. Without that header Swarm keeps the login that it holds, which may be the only one that
 * works. So that login is wiped only if it would otherwise go to another registry.
 */
async function loginToSend(
  session: SwarmSession,
  { spec, images: [decision] }: Placed<unknown>,
  liveSpec: unknown,
  settings: DeploySettings,
): Promise<string | undefined> {
  // The client remembers which login worked for the name that was looked up, not for the pinned one.
  const { image, error }: Pick<ImageDecision, 'image' | 'error'> = decision ?? readService(spec);
  const isOnSameRegistry = liveSpec !== undefined && registryOf(readService(liveSpec).image) === registryOf(image);
  // After a failed look-up, ours may be worse than Swarm's. A refused login is never sent. On the same registry, an
  // untried one is sent only if the caller passed it.
  const isInDoubt =
    error && (isLoginMistake(error) || (isOnSameRegistry && (isMistake(error) || !settings.credentials)));
  const login = isInDoubt || (await session.isLocalBuild(image)) ? undefined : await registryAuthFor(image, settings);
  return login ?? (liveSpec === undefined || isOnSameRegistry ? undefined : EMPTY_REGISTRY_AUTH);
}

/** By the engine's address, since some tools make a dockerode instance for each call. */
let clients: LRUCache<string, RegistryClient> | undefined;

function clientFor({ modem }: DockerodeLike): RegistryClient {
  const address = JSON.stringify(['protocol', 'host', 'port', 'socketPath'].map((name) => getIn(modem, [name])));
  clients ??= new LRUCache({ max: 16, dispose: (client) => void client.close() });
  return cached<string, RegistryClient>(clients, address, () => new RegistryClient());
}
