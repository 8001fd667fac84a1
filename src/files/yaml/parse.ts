import { type Pause, runSteps, type Steps } from '../../util/pause.js';
import { surveyJson } from './json-survey.js';
import { MemoryBudget } from './memory.js';
import { parseJsonDocuments } from './parse-json.js';
import { YamlReader } from './parse-yaml.js';
import type { SourceText } from './source-text.js';
import { readSuspects } from './suspects.js';
import { syntaxError } from './syntax-error.js';
import type { Document } from './tree.js';

// A shorter text is quick to read to its end as JSON.
const SURVEYED_CHARACTERS = 8 * 2 ** 20;
// Shorter YAML is quick to read to its end.
const LONG_YAML_CHARACTERS = 2 ** 19;

export interface ParseOptions {
  /** Takes what the values need, so that the caller can add what it needs itself. */
  budget?: MemoryBudget;
  /** Gives YAML of the same length, with a blank comment in place of what need not be read. */
  blankOut?: (text: string) => string;
  /** Gives the least that the caller will need for a long text, so that a file that cannot fit is refused unread. */
  callerNeeds?: (text: string, isJson: boolean) => Steps<number>;
}

/** Reads YAML or JSON, and gives each document as soon as it is complete. */
export async function* parseDocuments(
  source: SourceText,
  pause: Pause,
  { budget = new MemoryBudget(source), blankOut, callerNeeds }: ParseOptions = {},
): AsyncGenerator<Document> {
  if (source.text.length > SURVEYED_CHARACTERS) {
    const ofValues = await surveyJson(source, pause);
    const ofCaller = callerNeeds ? await runSteps(callerNeeds(source.text, ofValues !== undefined), pause) : 0;
    budget.ensureRoom((ofValues ?? 0) + ofCaller, 0);
  }
  const json = await budget.refundIfNothing(() => parseJsonDocuments(source, pause, budget));
  if (json) {
    yield* json;
    return;
  }
  // YAML would take such a comment and the JSON after it for one long string.
  if (/^\s*(?:\/\/[\s\w]|\/\*)/.test(source.text) && /(?:^|\*\/ *)[[{]/m.test(source.text)) {
    throw syntaxError(source, source.text.indexOf('/'), 'it starts with a comment');
  }
  const text = blankOut?.(source.text) ?? source.text;
  if (text.length > LONG_YAML_CHARACTERS) await readSuspects(source, text, pause);
  yield* new YamlReader(source, pause, budget).read(text);
}
