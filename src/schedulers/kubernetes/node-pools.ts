import * as v from 'valibot';
import { COMMON_ARCHITECTURES } from '../../image/architecture.js';
import { getIn, isFields, listIn, textIn } from '../../util/data.js';
import { qualifiedKind } from './kind.js';
import {
  ARCHITECTURE_LABEL,
  BETA_LABELS,
  contradictedKey,
  meets,
  OS_LABEL,
  type Requirement,
  requirementsSchema,
} from './selector.js';

// Karpenter adds a node as soon as a pod waits for one. So a NodePool's platforms count though it has no node now.

export const NODE_POOL = 'karpenter.sh/NodePool';
export const POOL_LABEL = 'karpenter.sh/nodepool';

/** These choose machines by name, and only the cloud knows the CPU of each. */
const NAMES_MACHINES = /\/(?:instance-(?:type|family|cpu-manufacturer)|sku-(?:name|family))$/;
/** The labels that a cloud's machines have, whether or not the pool mentions them. */
const WELL_KNOWN = /^(?:topology\.|karpenter\.|(?:node|beta)\.kubernetes\.io\/|eks\.amazonaws\.com\/(?!nodegroup))/;

/** A made-up node for each platform of the pool, with the pool's labels and taints. */
export function poolNodes(object: unknown): unknown[] | undefined {
  if (qualifiedKind(object) !== NODE_POOL) return undefined;
  const [pool = '', template] = [textIn(object, ['metadata', 'name']), getIn(object, ['spec', 'template'])];
  const requirements = listIn(template, ['spec', 'requirements']).filter((given): given is Requirement =>
    v.is(requirementsSchema.item, given),
  );
  const given = getIn(template, ['metadata', 'labels']);
  const own = isFields(given) ? given : {};
  function allowed(label: string, usual: readonly string[]): readonly string[] {
    const rules = requirements.filter(({ key }) => (BETA_LABELS.get(key) ?? key) === label);
    const named = textIn(own, [label])
      ? [own[label] as string]
      : rules.find(({ operator }) => operator === 'In')?.values;
    return (named ?? usual).filter((value) => rules.every((rule) => meets(value, rule)));
  }
  const namesMachines = requirements.some(({ key, operator }) => operator === 'In' && NAMES_MACHINES.test(key));
  const architectures = allowed(ARCHITECTURE_LABEL, namesMachines ? [] : COMMON_ARCHITECTURES);
  const fixed = requirements.flatMap(({ key, operator, values }) =>
    operator === 'In' && values?.length === 1 ? [[key, values[0]] as const] : [],
  );
  return allowed(OS_LABEL, ['linux']).flatMap((os) =>
    // Windows has no arm64 nodes.
    architectures
      .filter((architecture) => os !== 'windows' || architecture === 'amd64')
      .map((architecture) => ({
        metadata: {
          name: `NodePool ${pool} ${os}/${architecture}`,
          labels: { ...Object.fromEntries(fixed), ...own, ...platformLabels(os, architecture), [POOL_LABEL]: pool },
        },
        spec: { taints: getIn(template, ['spec', 'taints']) },
        poolRequirements: requirements,
      })),
  );
}

/** Under their present names and their beta ones. */
export function platformLabels(
  os: string | undefined,
  architecture: string | undefined,
): Record<string, string | undefined> {
  const current: Record<string, string | undefined> = { [OS_LABEL]: os, [ARCHITECTURE_LABEL]: architecture };
  return { ...current, ...Object.fromEntries([...BETA_LABELS].map(([beta, key]) => [beta, current[key]])) };
}

/** Whether this stands for a pool's nodes, and they never get a label that the requirement asks for. */
export function isNeverLabelled(node: unknown, wanted: Requirement): boolean {
  const all = getIn(node, ['poolRequirements']) as Requirement[] | undefined;
  const own = all?.filter(({ key }) => key === wanted.key);
  if (!own) return false;
  return own.length > 0
    ? contradictedKey({}, { matchExpressions: [...own, wanted] }) !== undefined
    : !WELL_KNOWN.test(wanted.key);
}
