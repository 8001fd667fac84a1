import { getBOMEncoding } from '@exodus/bytes/encoding-lite.js';
import { parseJson } from './text.js';

// Decodes text files that people save. Notepad may add a byte order mark, and PowerShell's `>` writes UTF-16 with one.

/** Why `decodeFile` gave nothing, and what to do. It follows "it is" or "the file is". */
export const NOT_UTF_8 = 'not UTF-8. Save it as UTF-8';

/** Reads what Docker reads: UTF-8, and UTF-16 with a byte order mark. Gives `undefined` for other bytes. */
export function decodeFile(bytes: Uint8Array): string | undefined {
  try {
    return decode(bytes, true);
  } catch {
    return undefined;
  }
}

/** Decodes without failing, to search a file for ASCII text. A byte that cannot be read becomes U+FFFD. */
export function skimFile(bytes: Uint8Array): string {
  return decode(bytes, false);
}

export function parseJsonFile(bytes: Uint8Array): unknown {
  return parseJson(decodeFile(bytes) ?? '');
}

function decode(bytes: Uint8Array, fatal: boolean): string {
  return new TextDecoder(getBOMEncoding(bytes) ?? 'utf-8', { fatal }).decode(bytes);
}
