import * as v from 'valibot';
import type { AuditReport } from '../audit/result.js';
import { targetOption } from '../image/fleet.js';
import type { VerifyLevel, VerifyOptions } from '../image/verify-option.js';
import { objectsIn } from '../schedulers/detect.js';
import type { NodeListLike } from '../schedulers/kubernetes/node-filter.js';
import type { ResolveOptions } from '../sources/resolve.js';
import { isFields, isList } from '../util/data.js';
import { readOption, satisfying } from '../util/options.js';
import { pauser } from '../util/pause.js';
import { optionsReader } from './options.js';
import type { FilePlacementOptions } from './place-file.js';
import { resolveNames } from './resolve.js';

/**
 * Options of {@link audit}. Also give it the options that you place with. `fallback`, `pin` and `repin` have no effect.
 * @group Auditing
 */
export interface AuditOptions extends FilePlacementOptions, ResolveOptions {
  /**
   * The cluster's nodes, as dockerode's `listNodes()` or a Kubernetes `NodeList` has them. Nodes among the specs are
   * used too. An audit needs nodes or a `fleet`.
   * @defaultValue none
   */
  nodes?: readonly object[] | NodeListLike | undefined;
  /**
   * A platform that you want to move to, such as `linux/arm64`. Each item's `blockers` then says what keeps the
   * workload off that platform.
   * @defaultValue none
   */
  target?: string | undefined;
  /**
   * How far to check what each image really holds. `'present'` checks that each platform can be pulled, `'content'`
   * also checks its programs, and `false` trusts the manifests.
   * @defaultValue `'present'`
   */
  verify?: VerifyLevel | VerifyOptions | false | undefined;
}

const objectsSchema = satisfying(
  (given) => isList(given) || isFields(given),
  'a list of objects, as the API returns them',
);

export const AUDIT_OPTIONS = { nodes: v.optional(objectsSchema), target: targetOption };
const readAuditOptions = optionsReader(AUDIT_OPTIONS);

/**
 * Says which workloads can land on a node that cannot run them, and what keeps each workload off a `target` platform.
 * It judges the specs as they stand, and changes nothing. The manual's [Auditing](../../docs/auditing.md) page explains
 * the results.
 * @example
 * ```ts
 * import Docker from 'dockerode';
 * import { audit } from 'image-placement';
 *
 * const docker = new Docker();
 * const { items, summary } = await audit(await docker.listServices(), {
 *   nodes: await docker.listNodes(),
 *   target: 'linux/arm64',
 * });
 * for (const { name, status } of items) console.log(name, status);
 * console.log(summary);
 * ```
 * @param specs - Swarm services and tasks, or Kubernetes objects, in an array or a `List`.
 * @param options - Give `nodes` or `fleet`, and also the options that you place with. `fallback`, `pin` and `repin`
 * have no effect. Without `existingPlatforms`, Swarm `Platforms` that are spelled as in a manifest (`amd64`, not
 * `x86_64`) count as the Docker CLI's.
 * @returns An {@link AuditItem} for each workload, and a summary.
 * @throws A {@link PlacementError} with the code `INVALID_OPTION` if an option is malformed, or if there are neither
 * nodes nor a `fleet`. An image that does not resolve, or an object that cannot be read, only makes its item `unknown`.
 * @example A complete program
 * {@includeCode ../../examples/audit.ts}
 * @group Auditing
 */
export async function audit(specs: readonly object[] | object, options: AuditOptions = {}): Promise<AuditReport> {
  const { settings: given, own } = readAuditOptions(options);
  const objects = objectsIn(readOption(objectsSchema, specs, 'specs'));
  const settings = { ...given, verify: given.verify ?? 'present' };
  // Loaded on first use, so that a program which only places starts sooner.
  const { Audit } = await import('../audit/audit.js');
  const input = new Audit({ objects, nodes: objectsIn(own.nodes ?? []), target: own.target }, settings);
  const { signal, verify = 'present' } = settings.sourceOptions;
  // With a fleet, the entries that nothing would pull are not verified.
  const sourceOptions = {
    signal,
    verify,
    ...(settings.fleet && input.platforms.length > 0 && { platforms: input.platforms }),
  };
  return input.judge(await resolveNames(input.images, { ...settings, sourceOptions }), pauser(signal));
}
