import type { AuditReport } from '../audit/result.js';
import { type Cluster, isCluster } from '../cluster/cluster.js';
import { PlacementError, type Warning } from '../errors.js';
import { targetOption } from '../image/fleet.js';
import { detectWithoutGuess, objectsIn } from '../schedulers/detect.js';
import { unique } from '../util/data.js';
import { readOption } from '../util/options.js';
import { pauser } from '../util/pause.js';
import { Batch } from './batch.js';
import { type CallOptions, objectsSchema, optionsReader } from './options.js';
import type { FilePlacementOptions } from './place-file.js';

/**
 * Options of {@link audit}. Also give it the options that you place with. `fallback`, `pin` and `repin` have no effect.
 * @group Auditing
 */
export interface AuditOptions extends FilePlacementOptions, CallOptions {
  /**
   * A platform that you want to move to, such as `linux/arm64`. Each item's `blockers` then says what keeps the
   * workload off that platform.
   * @defaultValue none
   */
  target?: string | undefined;
}

export const AUDIT_OPTIONS = { target: targetOption };
const readAuditOptions = optionsReader(AUDIT_OPTIONS);

/**
 * Says which workloads can land on a node that cannot run them, and what keeps each workload off a `target` platform.
 * It judges the specs as they stand, and changes nothing. The manual's [Auditing](../../docs/auditing.md) page explains
 * the results.
 * @example
 * ```ts
 * import Docker from 'dockerode';
 * import { audit, swarmCluster } from 'image-placement';
 *
 * const cluster = swarmCluster(new Docker());
 * const { items, summary } = await audit(cluster, { target: 'linux/arm64' });
 * for (const { name, status } of items) console.log(name, status);
 * console.log(summary);
 * ```
 * @param specs - A {@link Cluster}, to audit all that it runs. Or Swarm services and tasks, or Kubernetes objects, in an
 * array or a `List`. Nodes among them are used too.
 * @param options - Without a cluster, give `nodes` or `fleet`. Also give the options that you place with. `fallback`, `pin` and `repin`
 * have no effect.
 * @returns An {@link AuditItem} for each workload, and a summary.
 * @throws A {@link PlacementError} with the code `INVALID_OPTION` if an option is malformed, or if there are neither
 * nodes nor a `fleet`. An image that does not resolve, or an object that cannot be read, only makes its item `unknown`.
 * @example A complete program
 * {@includeCode ../../examples/audit.ts}
 * @group Auditing
 */
export async function audit(
  specs: Cluster | readonly object[] | object,
  options: AuditOptions = {},
): Promise<AuditReport> {
  const { settings: given, own } = readAuditOptions(options);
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
  const objects = isCluster(specs)
    ? ((await cluster?.workloads(true, [...given.customResources.keys()])) ?? [])
    : passed;

  // Loaded on first use, so that a program which only places starts sooner.
  const { Audit } = await import('../audit/audit.js');
  const input = new Audit({ objects, nodes, target: own.target, asksCluster: cluster !== undefined }, settings);
  const { signal, verify } = settings.sourceOptions;
  // Only the entries that some node would pull are verified.
  const sourceOptions = { signal, verify, ...(input.platforms.length > 0 && { fleet: input.platforms }) };
  batch.settings = { ...batch.settings, sourceOptions, pin: false, repin: false };
  const items = input.items();
  await batch.learnSecrets(items, objects);
  const answers = [...(await batch.resolve(items))].map(([{ workload }, own]) => [workload, own] as const);
  const report = await input.judge(new Map(answers), pauser(signal));
  return cluster ? { ...report, warnings: batch.warnings } : report;
}

function nodesUnknown(warnings: readonly Warning[]): PlacementError {
  const cause = warnings.map(({ message }) => message).join(' ');
  const message = `An audit needs nodes to judge by, or a \`fleet\`. ${cause || 'The cluster has none.'}`;
  return new PlacementError(cause ? 'DENIED' : 'INVALID_OPTION', message);
}
