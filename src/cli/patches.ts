import { Document, isSeq, stringify } from 'yaml';
import { apiGroupOf, hasUid, namespaceOf } from '../schedulers/kubernetes/kind.js';
import { patchBetween } from '../schedulers/kubernetes/patch.js';
import { groupBy, sameValue, textIn, withoutEmpty } from '../util/data.js';
import { printable } from '../util/text.js';
import { CommandError } from './terminal.js';

// Prints changes as the `patches:` that a kustomization, a HelmRelease and an Argo CD Application all take.

/** A workload of the input. Those that stay as they are count too, since a target must not select them. */
export interface Patchable {
  title: string;
  object: unknown;
  /** Absent if it needs no change. */
  placed?: unknown;
  /** The tool that deployed it. Its patch goes into that tool's source, apart from the others. */
  manager?: string | undefined;
}

// Kustomize reads a mix of YAML 1.1 and 1.2, so label values such as `on` and `0o17` must be quoted.
const STYLE = { version: '1.1', compat: 'core', lineWidth: 0, aliasDuplicateObjects: false } as const;

export function formatPatches(workloads: readonly Patchable[]): string {
  const document = new Document({ patches: [] }, STYLE);
  const list = document.get('patches');
  for (const [manager, own] of groupBy(workloads, (each) => each.manager ?? '')) {
    const entries = [...groupBy(own, ({ object }) => JSON.stringify(namesOf(object))).values()].flatMap(entriesFor);
    for (const [at, entry] of entries.entries()) {
      const node = document.createNode(entry);
      if (manager && at === 0) node.commentBefore = ` For ${printable(manager)}`;
      if (isSeq(list)) list.add(node);
    }
  }
  return document.toString({ ...STYLE, directives: false });
}

function namesOf(object: unknown): Record<'group' | 'kind' | 'name', string | undefined> {
  return { group: apiGroupOf(object), kind: textIn(object, ['kind']), name: textIn(object, ['metadata', 'name']) };
}

/** For the workloads that have one kind and name. */
function entriesFor(namesakes: readonly Patchable[]): object[] {
  const namespaces = groupBy(namesakes, ({ object }) => namespaceOf(object) ?? 'default');
  return [...namespaces].flatMap(([namespace, same]) => {
    const changed = same.find(({ placed }) => placed);
    if (!changed) return [];
    const { title, object, placed } = changed;
    const { group, kind, name } = namesOf(object);
    if (!kind || !name || group === undefined)
      throw new CommandError(
        `${title} can have no patch. That needs a Kubernetes object with an apiVersion, a kind and a name.`,
      );
    const patch = patchBetween(object, placed);
    if (same.some((other) => !other.placed || !sameValue(patchBetween(other.object, other.placed), patch)))
      throw new CommandError(
        `${title} has a namesake that needs another placement, and a patch would select both. Give what is deployed together in a run of its own.`,
      );
    // A chart often leaves the namespace to Helm, so a live object's may not be there yet when the patch is applied.
    const isNamed = namespaces.size > 1 || (!hasUid(object) && namespaceOf(object) !== undefined);
    const target = withoutEmpty({ group, kind, name: literal(name), namespace: isNamed ? literal(namespace) : '' });
    return { target, patch: stringify(patch, { ...STYLE, directives: false }) };
  });
}

/** Kustomize takes a target's name for a regular expression. */
function literal(name: string): string {
  return name.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
}
