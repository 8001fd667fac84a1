import { access, constants, readFile, stat } from 'node:fs/promises';
import { writeAtomically } from '../atomic-write.js';
import { fileError, type Input } from './input.js';
import type { PlacedInput } from './placing.js';
import { CommandError } from './terminal.js';

/** Replaces all of the files, or none. */
export async function replaceFiles(files: readonly PlacedInput[], signal: AbortSignal): Promise<void> {
  const errors: CommandError[] = [];
  const noteFailure =
    ({ filename }: Input) =>
    (error: unknown) =>
      void errors.push(fileError('write', filename, error));
  for (const file of files) await checkReplaceable(file, signal).catch(noteFailure(file));

  const replaced: PlacedInput[] = [];
  for (const file of files) {
    if (errors.length > 0 || signal.aborted) break;
    const encoded = Buffer.from(file.placed.text);
    await writeAtomically(file.path, encoded).then(() => replaced.push(file), noteFailure(file));
  }
  if (errors.length === 0 && !signal.aborted) return;
  for (const { path, bytes, filename } of replaced) {
    await writeAtomically(path, bytes).catch(() =>
      errors.push(new CommandError(`${filename} was placed, and could not be put back.`)),
    );
  }
  throw new AggregateError(errors);
}

async function checkReplaceable({ path, bytes }: Input, signal: AbortSignal): Promise<void> {
  // A rename would replace a read-only file too, and root passes every check of permissions.
  await access(path, constants.W_OK);
  const stats = await stat(path);
  if (!stats.isFile()) throw new Error('it is not a regular file');
  if ((stats.mode & 0o222) === 0) throw new Error('it is read-only');
  if (stats.nlink > 1)
    throw new Error('it has another hard link, which would keep the old text. Print the result, and copy that into it');
  if (!bytes.equals(await readFile(path, { signal }))) throw new Error('it changed while it was being placed');
}
