import { constants, open } from 'node:fs/promises';

/** Reads a small file. Gives `undefined` for one that is larger than `maxBytes`, and never waits for a named pipe. */
export async function readSmallFile(path: string, maxBytes: number): Promise<Buffer | undefined> {
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  const bytes = Buffer.concat(await file.createReadStream({ end: maxBytes }).toArray());
  return bytes.length > maxBytes ? undefined : bytes;
}
