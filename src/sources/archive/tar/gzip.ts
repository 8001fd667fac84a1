import { Readable } from 'node:stream';

const CHUNK_BYTES = 256 * 1024;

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
