import { access, constants, readFile, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { unique } from '../util/data.js';
import { canonicalPath, removeAbandoned, writeAtomically } from '../util/disk.js';
import { count } from '../util/text.js';
import { fileError } from './input.js';
import type { PlacedInput } from './placing.js';
import { type CommandContext, CommandError } from './terminal.js';

interface Replacement {
  /** With links followed, so that a link stays a link. */
  path: string;
  filename: string;
  before: Buffer;
  after: Buffer;
}

/** Replaces all of the files that have changed, or none. */
export async function replaceFiles(files: readonly PlacedInput[], context: CommandContext): Promise<void> {
  const paths = await Promise.all(files.map(({ path }) => canonicalPath(path)));
  for (const folder of unique(paths.map((path) => dirname(path)))) await removeAbandoned(folder);
  const replacements = files.flatMap(({ filename, bytes, placed }, at) =>
    placed.changed ? { path: paths[at] as string, filename, before: bytes, after: Buffer.from(placed.text) } : [],
  );

  const errors: CommandError[] = [];
  for (const { path, filename, before } of replacements) {
    context.signal.throwIfAborted();
    await checkReplaceable(path, before).catch((error: unknown) => errors.push(fileError('write', filename, error)));
  }
  if (errors.length > 0) throw new AggregateError(errors);
  await context.withoutExit(() => replaceOrRollBack(replacements, context));
}

async function replaceOrRollBack(
  replacements: readonly Replacement[],
  { signal, terminal }: CommandContext,
): Promise<void> {
  const replaced: Replacement[] = [];
  const errors: CommandError[] = [];
  for (const replacement of replacements) {
    if (errors.length > 0 || signal.aborted) break;
    const { path, filename, before, after } = replacement;
    await replaceUnedited(path, before, after).then(
      () => replaced.push(replacement),
      (error: unknown) => errors.push(fileError('write', filename, error)),
    );
  }
  if (errors.length === 0 && !signal.aborted) return;

  if (replaced.length > 0) terminal.note(`Putting back ${count(replaced.length, 'file')}.`);
  for (const { path, filename, before, after } of replaced) {
    await replaceUnedited(path, after, before).catch((error: unknown) =>
      errors.push(new CommandError(`${fileError('restore', filename, error).message} It stays placed.`)),
    );
  }
  // After a signal, nothing else reports an error.
  if (signal.aborted) terminal.fail(new AggregateError(errors));
  throw new AggregateError(errors);
}

function replaceUnedited(path: string, expected: Buffer, bytes: Buffer): Promise<void> {
  return writeAtomically(path, bytes, { check: () => checkReplaceable(path, expected) });
}

async function checkReplaceable(path: string, expected: Buffer): Promise<void> {
  // A rename would replace a read-only file too, and root passes every check of permissions.
  await access(path, constants.W_OK);
  const stats = await stat(path);
  if (!stats.isFile()) throw new Error('it is not a regular file');
  if ((stats.mode & 0o222) === 0) throw new Error('it is read-only');
  if (stats.nlink > 1)
    throw new Error('it has another hard link, which would keep the old text. Print the result, and copy that into it');
  if (!expected.equals(await readFile(path))) throw new Error('it changed while it was being placed');
}
