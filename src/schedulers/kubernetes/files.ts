import type { FieldPath } from '../../errors.js';
import type { ImageUse } from '../../placement/identity.js';
import { type Fields, listIn, textIn, unique } from '../../util/data.js';
import { counterpartFinder, type NamedObject } from '../counterparts.js';
import type { FileRules } from '../scheduler.js';
import { nameOf } from './kind.js';

export const manifestFiles: FileRules = {
  titles: ['a Kubernetes object (with `kind`)'],
  mayMatch: /\bapiVersion["']?\s*:/,
  mustMatch: /^\s*"?apiVersion"?\s*:/m,
  blankOut: blankOutDefinitions,
  pullSecretFinder,
};

/** Finds the Secrets of a file that a workload of the same file names in its `imagePullSecrets`. */
function pullSecretFinder(objects: readonly unknown[]): (object: unknown, uses: readonly ImageUse[]) => Fields[] {
  // Reversed, because `kubectl apply` keeps the last of two Secrets with one name.
  const secrets = objects.filter(isPullSecret).reverse();
  if (secrets.length === 0) return () => [];
  const counterpartsOf = counterpartFinder(secrets.map((object) => ({ name: nameOf(object), object })));
  return (object, uses) => {
    const { namespace } = nameOf(object);
    return unique(uses.flatMap(({ path }) => namesAbove(object, path))).flatMap((name) => {
      // If the workload or the Secret has no namespace, kubectl may put both in the same one.
      const named = [namespace, undefined].flatMap((own) => counterpartsOf({ kind: 'Secret', name, namespace: own }));
      const isReachable = (secret: NamedObject): boolean =>
        !namespace || (secret.name.namespace ?? namespace) === namespace;
      return named
        .filter(isReachable)
        .slice(0, 1)
        .map((secret) => secret.object as Fields);
    });
  };
}

export function isPullSecret(object: unknown): object is Fields {
  return textIn(object, ['kind']) === 'Secret' && /^kubernetes\.io\/docker/.test(textIn(object, ['type']) ?? '');
}

/** A pod spec has the list beside its containers. A custom resource has it somewhere above its images. */
function namesAbove(object: unknown, imagePath: FieldPath): string[] {
  const lists = imagePath.map((_, depth) => listIn(object, [...imagePath.slice(0, depth), 'imagePullSecrets']));
  return lists.flat().flatMap((item) => (typeof item === 'string' ? item : (textIn(item, ['name']) ?? [])));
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
