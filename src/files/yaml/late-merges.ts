import type { PlacementError } from '../../errors.js';
import { fieldOf, type Fields, sameValue } from '../../util/data.js';
import { quote } from '../../util/text.js';
import type { SourceText } from './source-text.js';
import {
  type Collection,
  type Document,
  type Entry,
  mergeSources,
  resolved,
  standsAlone,
  type YamlNode,
} from './tree.js';

// In YAML a mapping's own key wins over a `<<`, wherever that stands. kubectl, and Docker before version 28, read a
// mapping from top to bottom, so there a later `<<` replaces the key.

/** Each key that is found costs several readings of the document. */
const MAX_ERRORS = 10;

/** The value that kubectl reads. */
export function valueWithLateMerges({ root, keysBeforeMerge }: Document): unknown {
  return keysBeforeMerge ? valueWithout(root, keysBeforeMerge) : root.value;
}

/** An error for each key whose replacement by a later `<<` would change what `read` makes of the document. */
export function ambiguousKeyErrors(
  source: SourceText,
  { root, keysBeforeMerge }: Document,
  read: (value: unknown) => unknown,
): PlacementError[] {
  if (!keysBeforeMerge) return [];
  const ours = read(root.value);
  const found = new Set<Entry>();
  function search(keys: readonly Entry[]): void {
    if (found.size >= MAX_ERRORS || sameValue(ours, read(valueWithout(root, new Set(keys))))) return;
    const [before, half] = [found.size, keys.length >> 1];
    if (half > 0) for (const some of [keys.slice(0, half), keys.slice(half)]) search(some);
    // Several keys may make a difference only together.
    if (found.size === before) found.add(keys[0] as Entry);
  }
  search([...keysBeforeMerge]);
  return [...found].map((entry) => replacedKeyError(source, entry));
}

/**
 * Fails if an edit makes a key differ from what the `<<` below it brings in, since kubectl would drop the key's value.
 * `merged` and `wanted` are what that `<<` and the mapping will hold after the edits.
 */
export function refuseLostEdits(
  source: SourceText,
  { entries }: Collection,
  merge: Entry,
  merged: ReadonlyMap<string, unknown>,
  wanted: Fields,
): void {
  for (const entry of entries.slice(0, entries.indexOf(merge))) {
    const [own, theirs] = [fieldOf(wanted, entry.key), merged.get(entry.key)];
    if (own === undefined || theirs === undefined || sameValue(own, theirs)) continue;
    const wasMerged = mergeSources(merge).some(({ value }) => sameValue(fieldOf(value, entry.key), theirs));
    if (!wasMerged || !sameValue(entry.node.value, own)) throw replacedKeyError(source, entry);
  }
}

function valueWithout(given: YamlNode, replaced: ReadonlySet<Entry>): unknown {
  const node = resolved(given);
  if (node.kind === 'scalar' || standsAlone(node)) return node.value;
  if (node.kind === 'list') return node.entries.map((item) => valueWithout(item.node, replaced));
  const merged = node.entries
    .flatMap((entry) => (entry.merge ? mergeSources(entry).reverse() : []))
    .flatMap((from) => Object.entries(valueWithout(from, replaced) as Fields));
  const own = node.entries.filter((entry) => !entry.merge && !replaced.has(entry));
  return Object.fromEntries([
    ...merged,
    ...own.map((entry) => [entry.key, valueWithout(entry.node, replaced)] as const),
  ]);
}

function replacedKeyError(source: SourceText, { key, start }: Entry): PlacementError {
  const problem = `${quote(key)} stands above a \`<<\`, so kubectl, and Docker before version 28, would take the merged value in its place.`;
  return source.error('INVALID_SPEC', start, `${problem} Move the \`<<\` above it.`);
}
