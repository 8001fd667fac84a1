import type { IncomingMessage } from 'node:http';

/** The whole body, or `undefined` as soon as it is past the limit. */
export function readLimited(message: IncomingMessage, maxBytes: number): Promise<Buffer | undefined> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    if (Number(message.headers['content-length']) > maxBytes) resolve(undefined);
    message.on('error', reject).on('end', () => resolve(chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)));
    message.on('data', (chunk: Buffer) => {
      size += chunk.length;
      if (size <= maxBytes) chunks.push(chunk);
      else resolve(undefined);
    });
  });
}
