import { createHash } from 'node:crypto';
import type { PlacementError } from '../../errors.js';
import { cached, compareText, fieldOf, isFields } from '../../util/data.js';
import { printable, quote } from '../../util/text.js';
import type { SourceText } from './source-text.js';
import { type Collection, type Document, type Entry, mergeSources, type YamlNode } from './tree.js';

// A value that we write beside a `<<`, or in place of an alias, shadows a shared one. YAML's merges are shallow, so a
// later edit of the shared value would silently miss it. A comment with a checksum lets the next placement notice.
// The comment is a stored format: docs/formats.md describes it, and later releases must read it.

const PREFIX = '# image-placement: shadows ';
const CHECKSUM_LENGTH = 8;
const PATTERN = `${PREFIX}(<<|\\*\\S+) ([0-9a-f]{${CHECKSUM_LENGTH}})`;

/** What a new value shadows. */
export interface Shadowed {
  /** `<<`, or an alias such as `*name`. */
  source: string;
  /** `undefined` if `<<` does not bring in that key yet. */
  value: unknown;
}

/** The value of a node that has an anchor. */
type AnchorValue = (node: YamlNode) => unknown;

/** A comment of ours in a document. */
interface Shadow {
  entry: Entry;
  source: string;
  /** The span of its checksum. */
  start: number;
  end: number;
  shadowedValue: (anchorValue: AnchorValue) => unknown;
}

export function shadowComment({ source, value }: Shadowed): string {
  return `${PREFIX}${source} ${checksumOf(value)}`;
}

/** Removes our text from the start of a comment, and leaves what the user added after it. */
export function withoutShadowComment(comment: string): string {
  return comment.replace(new RegExp(`^${PATTERN}\\s*`), '');
}

/** The comments whose checksum no longer matches the shared value, each with the right checksum. */
export function outdatedShadows(
  text: string,
  document: Document,
  anchorValue: AnchorValue,
): (Shadow & { checksum: string })[] {
  if (!text.slice(document.start, document.end).includes(PREFIX)) return [];
  const checksums = new Map<unknown, string>();
  return findShadows(text, document).flatMap((shadow) => {
    const value = shadow.shadowedValue(anchorValue);
    const checksum = cached(checksums, value, () => checksumOf(value));
    return checksum === text.slice(shadow.start, shadow.end) ? [] : { ...shadow, checksum };
  });
}

/** An error for each value of ours that hides a later edit of the shared value that it shadows. */
export function missedEditErrors(source: SourceText, document: Document): PlacementError[] {
  return outdatedShadows(source.text, document, ({ value }) => value).map(({ entry, source: from, checksum }) => {
    const subject = entry.key ? quote(entry.key) : 'This item';
    const undo = from === '<<' ? 'Remove it' : `Write ${printable(from)} in its place`;
    return source.error(
      'INVALID_SPEC',
      entry.start,
      `${subject} was written when the file was placed, and hides a later edit of what ${printable(from)} brings in. ` +
        `${undo}, and place the file again. Or make the same edit here, and change the checksum in its comment to ${checksum}.`,
    );
  });
}

function findShadows(text: string, { root }: Document): Shadow[] {
  // Some formatters move a comment to the line below its key.
  const comment = new RegExp(`\\s+${PATTERN}`, 'y');
  const anchors = new Map<string, YamlNode>();
  const shadows: Shadow[] = [];

  function visit(parent: Collection, entry: Entry): void {
    const { node } = entry;
    comment.lastIndex = 'entries' in node && !node.flow ? entry.lead : node.end;
    const [, source = ''] = (!entry.merge && comment.exec(text)) || [];
    const found = { entry, source, start: comment.lastIndex - CHECKSUM_LENGTH, end: comment.lastIndex };
    const target = anchors.get(source.slice(1));
    // If the user has removed the `<<` or the anchor, nothing is shadowed any more.
    if (source === '<<' && parent.entries.some(({ merge }) => merge)) {
      shadows.push({ ...found, shadowedValue: (anchorValue) => mergedValue(parent, entry.key, anchorValue) });
    } else if (source.startsWith('*') && target) {
      shadows.push({ ...found, shadowedValue: (anchorValue) => anchorValue(target) });
    }
    if ('entries' in node) for (const inner of node.entries) visit(node, inner);
    if (node.anchor !== undefined) anchors.set(node.anchor, node);
  }

  if ('entries' in root) for (const entry of root.entries) visit(root, entry);
  return shadows;
}

/** A later merge key wins over an earlier one. In one key's list, the first mapping wins. */
function mergedValue({ entries }: Collection, key: string, anchorValue: AnchorValue): unknown {
  return entries
    .filter(({ merge }) => merge)
    .reverse()
    .flatMap(mergeSources)
    .map((node) => fieldOf(node.kind === 'alias' ? anchorValue(node.target) : node.value, key))
    .find((value) => value !== undefined);
}

function checksumOf(value: unknown): string {
  const sorted = (_: string, inner: unknown): unknown =>
    isFields(inner) ? Object.fromEntries(Object.entries(inner).sort(([a], [b]) => compareText(a, b))) : inner;
  return createHash('sha256')
    .update(value === undefined ? '' : JSON.stringify(value, sorted))
    .digest('hex')
    .slice(0, CHECKSUM_LENGTH);
}
