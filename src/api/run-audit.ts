import pLimit from 'p-limit';
import { Audit } from '../audit/audit.js';
import type { Audited } from '../audit/result.js';
import { isCluster } from '../cluster/cluster.js';
import { PlacementError, type Warning } from '../errors.js';
import type { FleetMember } from '../image/fleet.js';
import { admits, type PlatformRange, type PlatformSet, rangeKey } from '../image/platform-set.js';
import type { Reason } from '../nodes/verdict.js';
import { detectWithoutGuess, objectsIn } from '../schedulers/detect.js';
import { cached, type Fields, unique, uniqueBy } from '../util/data.js';
import { readOption } from '../util/options.js';
import { pauser } from '../util/pause.js';
import { Batch, secretsKey } from './batch.js';
import { nearestUpdate } from './find-tag.js';
import { withPullSecrets } from './logins.js';
import { type CallSettings, objectsSchema } from './options.js';
import { usingSources } from './resolve.js';

// The I/O of an audit: it reads the cluster, resolves the images, and looks for their updates.

export interface AuditSettings extends CallSettings {
  target: FleetMember | undefined;
  findUpdates: boolean;
}

const SEARCHES_AT_ONCE = 8;

interface AuditRun {
  items: Audited[];
  /** What the cluster did not let us read, if one was asked. */
  warnings?: Warning[];
  /** Set if the audit assumed a platform that has no node. Placing makes the same fixes only if it gets this `fleet`. */
  fleetToPass: string[] | undefined;
}

export async function runAudit(specs: unknown, given: AuditSettings): Promise<AuditRun> {
  const { target } = given;
  const batch = await Batch.open(isCluster(specs) ? { ...given, cluster: specs } : given);
  const { cluster } = batch;
  const passed = isCluster(specs) ? [] : objectsIn(readOption(objectsSchema, specs, 'specs'));
  const hasNodes = cluster !== undefined && passed.some((object) => cluster.scheduler.cluster.isNode(object));
  if (cluster) {
    if (hasNodes) batch.settings = { ...batch.settings, nodes: given.nodes ?? [] };
    const schedulers = unique(passed.flatMap((object) => detectWithoutGuess(object)?.scheduler ?? []));
    const kinds = [cluster.scheduler, ...schedulers].map((scheduler) => ({ scheduler, uses: [] }));
    await batch.learnCluster(kinds, true);
  }
  const { nodes = [], ...settings } = batch.settings;
  if (cluster && nodes.length === 0 && !hasNodes && !given.fleet) throw nodesUnknown(batch.warnings);
  const [pools = [], objects = passed] = await Promise.all([
    hasNodes || given.nodes ? undefined : cluster?.nodePools?.(),
    isCluster(specs) ? cluster?.workloads(true, [...given.customResources.keys()]) : undefined,
  ]);

  const input = new Audit(
    { objects, nodes: [...nodes, ...pools], target, asksCluster: cluster !== undefined },
    settings,
  );
  const { signal, verify } = settings.sourceOptions;
  // Only the entries that some node would pull are verified.
  const sourceOptions = { signal, verify, ...(input.platforms.length > 0 && { fleet: input.platforms }) };
  batch.settings = { ...batch.settings, sourceOptions, pin: false, repin: false };
  const pending = input.items();
  await batch.learnSecrets(pending, objects);
  const answers = [...(await batch.resolve(pending))].map(([{ workload }, own]) => [workload, own] as const);
  const items = await input.judge(new Map(answers), pauser(signal));
  if (given.findUpdates && target) {
    const secrets = new Map(pending.map(({ spec, secrets: own }) => [spec, own]));
    await addUpdates(items, { target: target.range, present: input.ranges, secrets }, settings);
  }
  const fleetToPass = !given.fleet && input.hasStandIns ? input.platforms : undefined;
  return { items, fleetToPass, ...(cluster && { warnings: batch.warnings }) };
}

function nodesUnknown(warnings: readonly Warning[]): PlacementError {
  const cause = warnings.map(({ message }) => message).join(' ');
  const message = `An audit needs nodes to judge by, or a \`fleet\`. ${cause || 'The cluster has none.'}`;
  return new PlacementError(cause ? 'DENIED' : 'INVALID_OPTION', message);
}

interface UpdateSearch {
  target: PlatformRange;
  /** The cluster's platforms. An update must keep those that its image runs on now. */
  present: PlatformSet;
  /** The pull secrets of each spec. */
  secrets: ReadonlyMap<unknown, Fields[]>;
}

/** Each image is searched for once. A search that fails costs its workloads a warning, and the audit nothing. */
function addUpdates(items: readonly Audited[], search: UpdateSearch, given: CallSettings): Promise<unknown> {
  const { target, present } = search;
  const [searches, limit] = [new Map<string, Promise<string | undefined>>(), pLimit(SEARCHES_AT_ONCE)];
  const settings = { ...given, onProgress: undefined };
  return usingSources(settings, (sources) => {
    async function addUpdate(item: Audited, blocker: Reason): Promise<void> {
      const [{ image, lack }, secrets = []] = [blocker, search.secrets.get(item.spec)];
      if (!image || !lack) return;
      const kept = present.filter((platform) => platform.os === target.os && admits(lack.runsOn, platform));
      const find = (): Promise<string | undefined> =>
        nearestUpdate(image, uniqueBy([target, ...kept], rangeKey), withPullSecrets(sources, secrets), settings);
      try {
        const update = await cached(searches, `${image} ${secretsKey(secrets)}`, () => limit(find));
        if (update) blocker.update = update;
      } catch (error) {
        settings.signal?.throwIfAborted();
        if (!(error instanceof PlacementError)) throw error;
        item.warnings.push({
          code: 'TAGS_UNTRIED',
          message: `The search for an update of ${image} failed. ${error.message}`,
          image,
        });
      }
    }
    return Promise.all(items.flatMap((item) => item.blockers.map((blocker) => addUpdate(item, blocker))));
  });
}
