export type TextEncoding = 'utf-8' | 'utf-16le' | 'utf-16be' | 'latin1';

export interface DecodedText {
  /** Without the byte order mark. */
  text: string;
  encoding: TextEncoding;
  bom: boolean;
}

export const BOM = '\uFEFF';
const STRICT = { fatal: true, ignoreBOM: true };
const UTF_8 = new TextDecoder('utf-8', STRICT);

/** Reads a text file however it was saved: Notepad adds a BOM, and PowerShell's `>` writes UTF-16. */
export function decodeText(bytes: Uint8Array): DecodedText {
  const buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  let encoding = sniffEncoding(buffer);
  let text: string;
  try {
    text = (encoding === 'utf-8' ? UTF_8 : new TextDecoder(encoding, STRICT)).decode(buffer);
  } catch {
    // Latin-1 maps every byte to itself, so the file can be written back as it was.
    encoding = 'latin1';
    text = buffer.toString('latin1');
  }
  return { ...splitBom(text), encoding };
}

export function splitBom(text: string): Pick<DecodedText, 'text' | 'bom'> {
  const bom = text.startsWith(BOM);
  return { text: bom ? text.slice(1) : text, bom };
}

export function encodeText({ text, encoding, bom }: DecodedText): Uint8Array {
  const whole = bom ? BOM + text : text;
  return encoding === 'utf-16be' ? Buffer.from(whole, 'utf-16le').swap16() : Buffer.from(whole, encoding);
}

function sniffEncoding([first, second]: Buffer): TextEncoding {
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return 'utf-16le';
  if ((first === 0xfe && second === 0xff) || (first === 0 && second)) return 'utf-16be';
  return 'utf-8';
}

/** Parses JSON, or gives `undefined`. The parser's own message is dropped: it quotes the input, which may be a secret. */
export function parseJson(input: Uint8Array | string): unknown {
  try {
    return JSON.parse(typeof input === 'string' ? input : decodeText(input).text);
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
  return JSON.stringify(shown).replace(/[\p{Cc}\p{Cf}]/gu, (char) => `\\u{${char.codePointAt(0)?.toString(16) ?? ''}}`);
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

/** Lists the first few names, as in `a, b, c and 12 more`. `total` is needed if `names` has only those few. */
export function listSome(names: readonly string[], shown = 5, total = names.length): string {
  const list = names.slice(0, shown).map((name) => printable(name));
  return list.join(', ') + (total > shown ? ` and ${total - shown} more` : '');
}
