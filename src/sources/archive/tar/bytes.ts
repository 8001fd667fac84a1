import type { Pause } from '../../../util/pause.js';
import { ArchiveFault, TRUNCATED } from './fault.js';

/** Bytes that are read by position. Positions never go backwards, so a stream can serve as well as a file. */
export interface ByteSource {
  /** Gives fewer bytes than asked for only at the end. */
  read(position: number, length: number): Promise<Buffer>;
}

export async function readExactly(bytes: ByteSource, position: number, length: number): Promise<Buffer> {
  const content = await bytes.read(position, length);
  if (content.length < length) throw new ArchiveFault(TRUNCATED);
  return content;
}

/** Reading at `Infinity` reads the stream to its end, and keeps none of it. */
export function streamBytes(chunks: AsyncIterator<Buffer>, pause: Pause): ByteSource {
  let end = 0;
  let held: Buffer = Buffer.alloc(0);
  return {
    async read(position, length) {
      const from = (chunk: Buffer): Buffer => chunk.subarray(Math.max(chunk.length - (end - position), 0));
      held = from(held);
      const parts = [held];
      while (end < position + length) {
        await pause();
        const next = await chunks.next();
        if (next.done) break;
        end += next.value.length;
        if (end > position) parts.push(from(next.value));
      }
      if (parts.length > 1) held = Buffer.concat(parts);
      return held.subarray(0, length);
    },
  };
}
