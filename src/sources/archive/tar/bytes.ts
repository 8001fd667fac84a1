import { Readable } from 'node:stream';
import type { Pause } from '../../../util/pause.js';

const CHUNK_BYTES = 256 * 1024;
export const TRUNCATED = 'it is cut short. Copy or save it again';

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

/** Reads a stream by position. Reading at `Infinity` drains the stream, and keeps none of it. */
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

export function isGzip(start: Buffer): boolean {
  return start.toString('hex', 0, 2) === '1f8b';
}

/** Unpacks a gzip stream no faster than it is read. */
export async function* gunzip(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer> {
  const { createGunzip } = await import('node:zlib');
  const input = Readable.from(chunks, { objectMode: false });
  const output = createGunzip({ chunkSize: CHUNK_BYTES });
  input.on('error', (error) => output.destroy(error)).pipe(output);
  try {
    yield* output as AsyncIterable<Buffer>;
  } finally {
    input.destroy();
  }
}

/** A fault in an archive. The caller adds the archive's path and the image's name to the message. */
export class ArchiveFault extends Error {
  constructor(
    problem: string,
    readonly code: 'INVALID_ARCHIVE' | 'TOO_LARGE' = 'INVALID_ARCHIVE',
  ) {
    super(problem);
  }
}

export function overLimit(what: string, maxBytes: number, nextStep = ''): ArchiveFault {
  return new ArchiveFault(`${what} is over the limit of ${maxBytes / 2 ** 20} MiB${nextStep}`, 'TOO_LARGE');
}
