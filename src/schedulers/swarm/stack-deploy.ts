import type { Warning } from '../../errors.js';
import { platformsOf } from '../../image/source.js';
import type { Decision } from '../../placement/decision.js';
import type { Plan } from '../../placement/plan.js';
import { isList } from '../../util/data.js';
import { admitsKind, describeKind, fittingKinds, passesPlatforms } from './node-kinds.js';

/**
 * `docker stack deploy` adds `Platforms` of its own, from the labels in the manifests. Warns if those would keep the
 * service off nodes that we chose for it.
 */
export function stackDeployWarnings(
  { resolved, use: { image } }: Decision,
  { hosts, fleet }: Plan,
  isGlobal: boolean,
): Warning[] {
  if (!resolved) return [];
  const labelled =
    isList(resolved.manifests) && resolved.manifests.length > 0 ? platformsOf(resolved.manifests) : resolved.platforms;
  // Docker's client leaves the architecture of 32-bit ARM empty. It writes 386 as it is, though those nodes report i686.
  const dockers = labelled.map(({ os, architecture }) => ({
    OS: os,
    Architecture: architecture === 'arm' ? '' : architecture,
  }));
  const wanted = fittingKinds(hosts, fleet);
  const lost = wanted.filter((kind) => !passesPlatforms(dockers, kind));
  // Many images list 386 and few clusters have it. Losing only such nodes matters if it leaves a task pending.
  const declared = labelled.map(({ os, architecture }) => ({ os, architecture }));
  const isMinor =
    !fleet && !isGlobal && lost.length < wanted.length && lost.every((kind) => admitsKind(declared, kind));
  if (lost.length === 0 || isMinor) return [];
  const message = `\`docker stack deploy\` would add Platforms from the manifests of ${image}, which rule out ${lost.map(describeKind).join(', ')}. Deploy with --resolve-image never.`;
  return [{ code: 'STACK_DEPLOY_NARROWS', message, image }];
}
