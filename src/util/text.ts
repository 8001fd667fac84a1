const UTF_8 = new TextDecoder();

/** Parses JSON in UTF-8, or gives `undefined`. The parser's own message is dropped, since it may quote a secret. */
export function parseJson(input: Uint8Array | string): unknown {
  try {
    return JSON.parse(typeof input === 'string' ? input : UTF_8.decode(input));
  } catch {
    return undefined;
  }
}

/** Makes text from outside fit for a message: one short line, with nothing that a terminal would act on. */
export function printable(text: string, maxLength = 200): string {
  const line = text
    .slice(0, maxLength * 4)
    .replace(/[\p{Cc}\p{Cf}\s]+/gu, ' ')
    .trim();
  return line.length > maxLength ? `${line.slice(0, maxLength)}…` : line;
}

/** Shows a caller's value in a message, with stray spaces and control characters made visible. */
export function quote(text: string): string {
  const shown = text.length > 200 ? `${text.slice(0, 200)}…` : text;
  return escapeControls(JSON.stringify(shown));
}

/** Spells out line ends, invisible characters, and whatever a terminal would act on. */
export function escapeControls(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\u2028\u2029]/gu, (char) => `\\u{${char.codePointAt(0)?.toString(16) ?? ''}}`);
}

/** Escapes what `JSON.stringify` leaves for a terminal or a CI log to act on. The JSON keeps its value. */
export function inertJson(json: string): string {
  const escape = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return json.replace(/[\x7f-\x9f\p{Cf}\u2028\u2029]|#(?=#(?:vso)?\[)/gu, (char) => char.replace(/[^]/g, escape));
}

/** Whether the whole text fits a pattern in which `*` stands for any text. Takes linear time, unlike a regular expression. */
export function matchesWildcards(pattern: string, text: string): boolean {
  const [first = '', ...parts] = pattern.split('*');
  const last = parts.pop();
  if (last === undefined) return text === first;
  let position = first.length;
  for (const part of parts) {
    const found = text.indexOf(part, position);
    if (found < 0) return false;
    position = found + part.length;
  }
  return text.startsWith(first) && text.length - last.length >= position && text.endsWith(last);
}

export function count(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? '' : 's'}`;
}

/** Lists the first few names, as in `a, b, c and 12 more`. `total` is needed if `names` has only those few. */
export function listSome(names: readonly string[], shown = 5, total = names.length): string {
  const list = names.slice(0, shown).map((name) => printable(name));
  return list.join(', ') + (total > shown ? ` and ${total - shown} more` : '');
}

/** Whether a YAML tag is none of YAML's own. In `password: !abc` the value is such a tag, and the text is empty. */
export function isCustomTag(tag: string | undefined): boolean {
  return (
    tag !== undefined && !/^tag:yaml\.org,2002:(?:str|int|float|bool|null|map|seq|merge|binary|timestamp)$/.test(tag)
  );
}
