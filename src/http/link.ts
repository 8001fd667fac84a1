// The Link header: https://www.rfc-editor.org/rfc/rfc8288#section-3

/** A target, which some servers write without its angle brackets, or one parameter of the target before it. */
const PART = /<([^<>]*)>|(?:^|,)\s*([^\s<;,]+)|;\s*([\w*-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s;,]*))/g;

/** The target of the first link that has the relation `next`, as it was written. */
export function nextLink(header: string): string | undefined {
  let target: string | undefined;
  for (const [, bracketed, bare, name, quoted, plain = ''] of header.matchAll(PART)) {
    if (name === undefined) target = bracketed ?? bare;
    else if (name.toLowerCase() === 'rel' && /(?:^|\s)next(?:\s|$)/i.test(quoted ?? plain)) return target;
  }
  return undefined;
}
