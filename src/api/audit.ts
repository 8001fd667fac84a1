import { type AuditReport, summarizeAudit, toItem } from '../audit/result.js';
import type { Cluster } from '../cluster/cluster.js';
import { invalidOption } from '../errors.js';
import { targetOption } from '../image/fleet.js';
import { flagOption } from '../util/options.js';
import { type CallOptions, optionsReader } from './options.js';
import type { FilePlacementOptions } from './place-file.js';
import type { AuditSettings } from './run-audit.js';

/**
 * Options of {@link audit}. Also give it the options that you place with. `fallback`, `pin` and `repin` have no effect.
 * @group Auditing
 */
export interface AuditOptions extends FilePlacementOptions, CallOptions {
  /**
   * A platform that you want to move to, such as `linux/arm64`. Each item's `blockers` then says what keeps the
   * workload off that platform. Unless a `fleet` leaves it out, it is taken to have nodes.
   * @defaultValue none
   */
  target?: string | undefined;
  /**
   * Gives each image that blocks the `target` an `update`. That lists its tags and tries some, and each try may count as a pull.
   * @defaultValue `false`
   */
  findUpdates?: boolean | undefined;
}

export const AUDIT_OPTIONS = { target: targetOption, findUpdates: flagOption };
const readAll = optionsReader(AUDIT_OPTIONS);

export function readAuditOptions(options: AuditOptions): AuditSettings {
  const { settings, own } = readAll(options);
  const { target, findUpdates = false } = own;
  if (findUpdates && !target) throw invalidOption('`findUpdates` needs a `target`.', ['findUpdates']);
  return { ...settings, target, findUpdates };
}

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
 * array or a `List`. Nodes and Karpenter's NodePools among them are used too.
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
  const settings = readAuditOptions(options);
  // Loaded on first use, so that a program which only places starts sooner.
  const { runAudit } = await import('./run-audit.js');
  const { items, warnings } = await runAudit(specs, settings);
  return { items: items.map(toItem), summary: summarizeAudit(items, settings.target), ...(warnings && { warnings }) };
}
