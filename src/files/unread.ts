import type { Warning } from '../errors.js';
import { kindOf } from '../schedulers/kind.js';
import { fieldOf, listIn } from '../util/data.js';
import { quote } from '../util/text.js';

// Warnings about the parts of a file that Docker or kubectl reads, and that we skip or read differently.

const MERGE_FIRST = 'Merge the files with `docker compose config`, and use what that prints.';

export function includeWarnings(document: unknown): Warning[] {
  if (kindOf(document) !== 'stack' || listIn(document, ['include']).length === 0) return [];
  return [{ code: 'NOT_PLACED', message: `The services that \`include\` adds were not read. ${MERGE_FIRST}` }];
}

/** For a service of a stack file. */
export function serviceWarnings(service: unknown, hasImage: boolean): Warning[] {
  if (fieldOf(service, 'extends')) {
    const effect = hasImage ? 'its inherited constraints were not read' : 'it was left as it is';
    return [{ code: 'NOT_PLACED', message: `\`extends\` is not followed, so ${effect}. ${MERGE_FIRST}` }];
  }
  const message = 'It has no image, so it was left as it is. Give it one to have it placed.';
  return hasImage ? [] : [{ code: 'UNCONSTRAINED', message }];
}

export function keyBeforeMergeWarning(key: string): Warning {
  const message = `${quote(key)} was read as it is written here, but kubectl lets the later \`<<\` replace it. Move the \`<<\` above it.`;
  return { code: 'AMBIGUOUS_TEXT', message };
}
