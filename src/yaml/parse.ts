import type { Pause } from '../pause.js';
import { MemoryBudget } from './memory.js';
import { parseJsonDocuments } from './parse-json.js';
import { YamlReader } from './parse-yaml.js';
import type { SourceText } from './source-text.js';
import { syntaxError } from './syntax-error.js';
import type { Document } from './tree.js';

export interface ParseOptions {
  /** Takes what the values need, so that the caller can add what it needs itself. */
  budget?: MemoryBudget;
  /** Gives YAML of the same length, with spaces in place of what need not be read. */
  blankOut?: (text: string) => string;
}

/** Reads YAML or JSON, and gives each document as soon as it is complete. */
export async function* parseDocuments(
  source: SourceText,
  pause: Pause,
  { budget = new MemoryBudget(source), blankOut }: ParseOptions = {},
): AsyncGenerator<Document> {
  const json = await budget.refundIfNothing(() => parseJsonDocuments(source, pause, budget));
  if (json) {
    yield* json;
    return;
  }
  // YAML would take such a comment and the JSON after it for one long string.
  if (/^\s*(?:\/\/[\s\w]|\/\*)/.test(source.text) && /(?:^|\*\/ *)[[{]/m.test(source.text)) {
    throw syntaxError(source, source.text.indexOf('/'), 'it starts with a comment');
  }
  yield* new YamlReader(source, pause, budget).read(blankOut?.(source.text) ?? source.text);
}
