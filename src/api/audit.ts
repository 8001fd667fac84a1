import type { AuditReport } from '../audit/result.js';
import type { FilePlacementOptions } from '../files/options.js';
import type { ResolveOptions } from '../image/resolve.js';
import type { VerifyOption } from '../image/verify-option.js';
import { readOption } from '../options.js';
import { pauser } from '../pause.js';
import type { NodeListLike } from '../schedulers/kubernetes/node-filter.js';
import { auditOptionNamesSchema } from '../schedulers/settings.js';
import { resolveImages } from './resolve.js';

/**
 * Options of {@link audit}. Give it the options that you place with. `fallback`, `pin` and `repin` have no effect.
 * @group Auditing
 */
export interface AuditOptions extends FilePlacementOptions, ResolveOptions {
  /**
   * The cluster's nodes, as `listNodes()` or a `NodeList` has them. Nodes among the specs count too.
   * @defaultValue none, so the specs must have nodes, or you must give `fleet`
   */
  nodes?: readonly object[] | NodeListLike | undefined;
  /**
   * A platform to move to, such as `linux/arm64`. Each item then lists its `blockers`.
   * @defaultValue none
   */
  target?: string | undefined;
  /**
   * How far to check what each image really holds.
   * @defaultValue `'present'`
   */
  verify?: VerifyOption['verify'];
}

/**
 * Says which workloads can land on a node that cannot run them, and what keeps each off a `target` platform. It judges
 * the specs as they stand, and changes nothing.
 * @param specs - Swarm services and tasks, or Kubernetes objects, in an array or a `List`.
 * @throws {@link PlacementError} `INVALID_OPTION`. An image or an object at fault only makes its item `unknown`.
 * @example
 * {@includeCode ../../examples/audit.ts}
 * @group Auditing
 */
export async function audit(specs: readonly object[] | object, options: AuditOptions = {}): Promise<AuditReport> {
  readOption(auditOptionNamesSchema, options);
  const { sources, signal, onProgress, fleet, verify = 'present' } = options;
  // Loaded on first use, so that a program which only places starts sooner.
  const { Audit } = await import('../audit/audit.js');
  const input = new Audit(specs, { ...options, verify });
  // With a fleet, the entries that nothing would pull are not verified.
  const platforms = fleet && input.platforms.length > 0 ? input.platforms : undefined;
  const resolving = { sources, signal, onProgress, verify, platforms };
  return input.judge(await resolveImages(input.images, resolving), pauser(signal));
}
