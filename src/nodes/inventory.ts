import type { PlatformRange } from '../image/platform-set.js';
import { cached, groupBy, unique } from '../util/data.js';
import type { Rejection } from './reasons.js';
import type { CheckedNode } from './report.js';

// A cluster has thousands of nodes, but a spec can tell only a few kinds of them apart. So each spec is checked against
// one node of each kind.

/** A label or field of a node that a rule reads. */
export interface Read {
  key: string;
  /** The values that the rule names. Absent if any value may matter, as with `Gt`. */
  values?: readonly string[] | undefined;
}

/** A scheduler's rules for one spec. */
export interface NodeTest {
  check: (node: unknown) => CheckedNode;
  /** Checks only the rules about platforms, for a node whose other labels are not known. */
  checkPlatform: (node: unknown) => CheckedNode;
  /** What `check` reads of a node, beside its platform and its taints. */
  reads: () => readonly Read[];
}

/** A node as an audit sees it. */
export interface ClusterNode {
  /** What a task or a pod calls it. */
  id: string;
  name: string;
  platform: PlatformRange;
  /** The kernel's name for its machine, where the scheduler goes by that. */
  machine?: string | undefined;
  /** The node in the scheduler's format. */
  object: unknown;
  /** Its platform and lasting taints. Two nodes with the same traits differ only in what `read` gives. */
  traits: string;
  read: (key: string) => string | undefined;
  /** The autoscaler's pool that it belongs to. */
  pool?: string | undefined;
  /** Set if it only stands for a platform that has no node: one that is taken to exist, or a `target` that is not. */
  standsFor?: 'member' | 'target';
}

/** Nodes that a test judges alike. */
export interface NodeGroup {
  /** The position of `sample` in the inventory. */
  first: number;
  sample: ClusterNode;
  rejections: readonly Rejection[];
  /** Their positions in the inventory. */
  positions: () => readonly number[];
}

/** Nodes are not grouped by a label, such as the hostname, whose values average fewer nodes than this. */
const FEWEST_NODES_A_VALUE = 16;

export class Inventory {
  readonly #byId: ReadonlyMap<string, ClusterNode>;
  readonly #indexes = new Map<string, Map<string, number[]>>();
  readonly #partitions = new Map<string, number[][]>();
  readonly #names = new Map<NodeGroup | undefined, Map<string, string[]>>();

  constructor(readonly nodes: readonly ClusterNode[]) {
    this.#byId = new Map(nodes.map((node) => [node.id, node]));
  }

  find(id: string | undefined): ClusterNode | undefined {
    return id === undefined ? undefined : this.#byId.get(id);
  }

  /** The names of these groups' nodes, in the order that the nodes were given. The list is shared: do not change it. */
  namesOf(groups: readonly NodeGroup[]): readonly string[] {
    const lists = cached(this.#names, groups[0], () => new Map<string, string[]>());
    return cached(lists, groups.map(({ first }) => first).join(), () => {
      const positions = Uint32Array.from(groups.flatMap((group) => group.positions())).sort();
      return unique(Array.from(positions, (at) => this.#node(at).name));
    });
  }

  groupsUnder(test: NodeTest): NodeGroup[] {
    const reads = test.reads();
    const isFine = ({ key, values }: Read): boolean =>
      values !== undefined && this.#index(key).size * FEWEST_NODES_A_VALUE > this.nodes.length;
    const [fine, coarse] = [reads.filter(isFine), reads.filter((read) => !isFine(read))];
    // A node that a rule names by such a label, as by its hostname, is checked apart from the others.
    const named = new Set(
      fine.flatMap(({ key, values = [] }) => values.flatMap((value) => this.#index(key).get(value) ?? [])),
    );
    const isOther = (at: number): boolean => !named.has(at);
    const parts = this.#partition(coarse, fine).flatMap((all) => {
      const first = all.find(isOther);
      return first === undefined ? [] : { first, positions: () => all.filter(isOther) };
    });
    for (const first of named) parts.push({ first, positions: () => [first] });

    // Parts that differ only in values which no rule names are judged together.
    const alike = groupBy(parts, ({ first }) => kindOfNode(this.#node(first), reads));
    return [...alike.values()].map((some) => {
      const first = some[0]?.first ?? 0;
      const sample = this.#node(first);
      const positions = (): number[] => some.flatMap((part) => part.positions());
      return { first, sample, rejections: rejectionsOf(sample, test), positions };
    });
  }

  /** Splits the nodes by their traits, by the values of some keys, and by whether they have others at all. */
  #partition(byValue: readonly Read[], byPresence: readonly Read[]): number[][] {
    const reads = [...byValue.map(({ key }) => ({ key })), ...byPresence.map(({ key }) => ({ key, values: [] }))];
    return cached(this.#partitions, JSON.stringify(reads), () => [
      ...groupBy([...this.nodes.keys()], (at) => kindOfNode(this.#node(at), reads)).values(),
    ]);
  }

  #index(key: string): Map<string, number[]> {
    return cached(this.#indexes, key, () => groupBy([...this.nodes.keys()], (at) => this.#node(at).read(key) ?? ''));
  }

  #node(at: number): ClusterNode {
    return this.nodes[at] as ClusterNode;
  }
}

/** The rules that keep a spec off this node. A temporary state, such as a cordon, does not count. */
export function rejectionsOf({ object, standsFor }: ClusterNode, test: NodeTest): Rejection[] {
  return (standsFor ? test.checkPlatform : test.check)(object).reasons.filter(isPermanent);
}

/** A key that two nodes share if these reads cannot tell them apart. */
function kindOfNode({ traits, standsFor, name, pool, read }: ClusterNode, reads: readonly Read[]): string {
  if (standsFor) return `${pool} ${name}${traits}`;
  let kind = traits;
  for (const { key, values } of reads) {
    const value = read(key);
    kind += value === undefined ? '\n-' : (values?.includes(value) ?? true) ? `\n${value.length}=${value}` : '\n+';
  }
  return kind;
}

function isPermanent({ origin, code }: Rejection): boolean {
  return origin !== 'node' || code === 'NO_BUILD_LABEL' || code === 'MISSING_FIELDS';
}
