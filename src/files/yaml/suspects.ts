import { hasCode } from '../../errors.js';
import { type Pause, runSteps, type Steps } from '../../util/pause.js';
import { excerptOf } from './excerpt.js';
import { MemoryBudget } from './memory.js';
import { YamlReader } from './parse-yaml.js';
import type { SourceText } from './source-text.js';
import { MAX_DEPTH } from './syntax-error.js';

// Reading a long YAML file can take half a minute. So the few lines that may pass the limit on nesting or on aliases are
// read first. The patterns here only pick those lines, and the parser decides.

// These bound what a file within the limits loses.
const MOST_SHARE = 1 / 16;
const MOST_CHARACTERS = 256 * 1024;
const MOST_SUSPECTS = 20_000;
const BRACKETS_PER_STEP = 100_000;

// Nesting past the limit gets at least half of its levels from indentation, or half from brackets.
const SUSPECT_DEPTH = MAX_DEPTH / 2;
// The character class is repeated because V8 is much slower with a `{n}` quantifier.
const FAR_INDENTED = new RegExp(`\\n${'[ ?-]'.repeat(SUSPECT_DEPTH - 2)}`, 'g');
const ANCHOR_OR_ALIAS = /[&*](?<![^\s[{,].)[\w-]/g;

/** Throws if the suspect lines of YAML text are enough to pass a limit. `text` has the same offsets as the source's. */
export async function readSuspects(source: SourceText, text: string, pause: Pause): Promise<void> {
  const mostCharacters = Math.min(MOST_CHARACTERS, text.length * MOST_SHARE);
  for (const finding of [inManyBrackets(text), matchesOf(FAR_INDENTED, text), matchesOf(ANCHOR_OR_ALIAS, text)]) {
    const offsets = await runSteps(finding, pause);
    if (offsets.length > 0) await read(await runSteps(excerptOf(source, offsets, mostCharacters), pause), pause);
  }
}

async function read(excerpt: SourceText, pause: Pause): Promise<void> {
  const documents = new YamlReader(excerpt, pause, new MemoryBudget(excerpt)).read(excerpt.text);
  try {
    while (!(await documents.next()).done);
  } catch (error) {
    // Leaving lines out can break the syntax. A real error is found when the whole text is read.
    if (!hasCode(error, 'INVALID_SPEC')) throw error;
  }
}

function* matchesOf(pattern: RegExp, text: string): Steps<number[]> {
  const offsets: number[] = [];
  for (const { index } of text.matchAll(pattern)) if (offsets.push(index + 1) >= MOST_SUSPECTS) break;
  yield;
  return offsets;
}

/** The brackets that are open at once, wherever they are many. */
function* inManyBrackets(text: string): Steps<number[]> {
  const offsets: number[] = [];
  const open: number[] = [];
  for (let [brackets, count] = [/[[\]{}]/g, 1]; offsets.length < MOST_SUSPECTS && brackets.test(text); count += 1) {
    const at = brackets.lastIndex - 1;
    if (text[at] === ']' || text[at] === '}') open.pop();
    else if (open.push(at) >= SUSPECT_DEPTH) offsets.push(...open.splice(0));
    if (count % BRACKETS_PER_STEP === 0) yield;
  }
  yield;
  return offsets;
}
