import type { ImageUse } from '../../placement/identity.js';
import { type Fields, getIn, listIn, textIn, unique } from '../../util/data.js';
import { counterpartFinder, type NamedObject } from '../counterparts.js';
import type { FileRules } from '../scheduler.js';
import { hasUid, nameOf, qualifiedKind } from './kind.js';

export const manifestFiles: FileRules = {
  titles: ['a Kubernetes object (with `kind`)'],
  mayMatch: /\bapiVersion["']?\s*:/,
  mustMatch: /^\s*"?apiVersion"?\s*:/m,
  blankOut: blankOutDefinitions,
  pullSecretFinder,
};

/** Finds the Secrets of a file that a workload of the same file pulls with. */
function pullSecretFinder(objects: readonly unknown[]): (object: unknown, uses: readonly ImageUse[]) => Fields[] {
  if (!objects.some(isPullSecret)) return () => [];
  // Reversed, because `kubectl apply` keeps the last of two objects with one name.
  const sources = objects.filter((object) => isPullSecret(object) || setsPullSecrets(object)).reverse();
  const counterpartsOf = counterpartFinder(sources.map((object) => ({ name: nameOf(object), object })));
  return (object, uses) => {
    const { namespace } = nameOf(object);
    // If one of the two has no namespace, kubectl may put both in the same one.
    const isReachable = ({ name }: NamedObject): boolean => !namespace || (name.namespace ?? namespace) === namespace;
    const find = (kind: string, name: string): unknown =>
      [namespace, undefined].flatMap((own) => counterpartsOf({ kind, name, namespace: own })).find(isReachable)?.object;
    const { secrets, accounts } = loginsNamedBy(object, uses);
    const names = [...secrets, ...accounts.flatMap((name) => secretsOfAccount(find('ServiceAccount', name)))];
    return unique(names)
      .map((name) => find('Secret', name))
      .filter(isPullSecret);
  };
}

export function isPullSecret(object: unknown): object is Fields {
  return qualifiedKind(object) === 'Secret' && /^kubernetes\.io\/docker/.test(textIn(object, ['type']) ?? '');
}

/** Applying a ServiceAccount that lacks this field keeps the pull secrets that it has in the cluster. */
export function setsPullSecrets(object: unknown): boolean {
  return qualifiedKind(object) === 'ServiceAccount' && getIn(object, ['imagePullSecrets']) !== undefined;
}

export function secretsOfAccount(account: unknown): string[] {
  return namesIn(listIn(account, ['imagePullSecrets']));
}

/** The Secrets that an object's pods name, and the service accounts of the pods that name none. */
export function loginsNamedBy(object: unknown, uses: readonly ImageUse[]): Record<'secrets' | 'accounts', string[]> {
  const [secrets, accounts] = [new Set<string>(), new Set<string>()];
  // The API server gives a pod its account's secrets when it creates the pod, and never later.
  const isAdmitted = qualifiedKind(object) === 'Pod' && hasUid(object);
  // An audit adds the images of a workload's live pods, whose paths are not this object's.
  for (const { path } of uses.filter((use) => getIn(object, use.path) !== undefined)) {
    // A pod spec has these fields beside its containers. A custom resource has them somewhere above its images.
    const holders = path.map((_, depth) => getIn(object, path.slice(0, depth)));
    const own = holders.flatMap((holder) => listIn(holder, ['imagePullSecrets']));
    for (const name of namesIn(own)) secrets.add(name);
    const named = holders.flatMap(
      (one) => textIn(one, ['serviceAccountName']) ?? textIn(one, ['serviceAccount']) ?? [],
    );
    if (own.length === 0 && !isAdmitted) accounts.add(named.at(-1) ?? 'default');
  }
  return { secrets: [...secrets], accounts: [...accounts] };
}

function namesIn(references: readonly unknown[]): string[] {
  return references.flatMap((item) => (typeof item === 'string' ? item : (textIn(item, ['name']) ?? [])));
}

// An operator's install file is nearly all CustomResourceDefinitions, which run nothing and are never edited.

// A short one costs little to parse, and may be written by hand, so its syntax is still checked.
const LONG_CHARACTERS = 32 * 1024;

const DOCUMENT_MARKER = /\n(?:---|\.\.\.)(?=\s|$)/g;
const TOP_LINE = /\n([^\s#].*)/g;
const KIND_LINE = 'kind: CustomResourceDefinition';
const OWN_LINE = /^(?:apiVersion: apiextensions\.k8s\.io\/\w+|kind: CustomResourceDefinition|metadata:|spec:|status:)$/;

/** Replaces each long definition by its `apiVersion` and `kind`, and a blank comment. The length of the text stays the same. */
function blankOutDefinitions(text: string): string {
  const parts: string[] = [];
  let done = 0;
  for (let at = text.indexOf(KIND_LINE); at >= 0;) {
    const start = documentStart(text, at);
    DOCUMENT_MARKER.lastIndex = at;
    const marker = DOCUMENT_MARKER.exec(text);
    const end = marker ? marker.index + 1 : text.length;
    const head = end - start > LONG_CHARACTERS ? headOf(text.slice(start, end)) : undefined;
    if (head) {
      parts.push(text.slice(done, start), `${head}#`.padEnd(end - start - 1), '\n');
      done = end;
    }
    at = text.indexOf(KIND_LINE, end);
  }
  return done === 0 ? text : [...parts, text.slice(done)].join('');
}

/** The offset after the `---` before `offset`, or 0. */
function documentStart(text: string, offset: number): number {
  const line = text.lastIndexOf('\n---', offset) + 1;
  return /^---\s/.test(text.slice(line, line + 4)) ? line + 3 : line;
}

/**
 * The document must be a mapping at the margin, with only a definition's own keys, each once. Anything else is parsed in
 * full: it might be a workload that lacks the `---` before it.
 */
function headOf(document: string): string | undefined {
  const lines = new Set<string>();
  for (const { 1: line = '', index } of `\n${document}`.matchAll(TOP_LINE)) {
    if (!OWN_LINE.test(line) || lines.has(line)) return undefined;
    if (lines.size === 0 && /^[ \t]+[^\s#]/m.test(document.slice(0, index))) return undefined;
    lines.add(line);
  }
  const head = [...lines].filter((line) => !line.endsWith(':'));
  return head.length === 2 && lines.has(KIND_LINE) ? `\n${head.join('\n')}\n` : undefined;
}
