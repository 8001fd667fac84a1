import { promisify } from 'node:util';
import { PlacementError, systemCode } from '../errors.js';
import { Deadline, type Signal } from '../util/abort.js';
import { parseJson } from '../util/text.js';
import type { DispatchResponse } from './dispatcher.js';

const MAX_ERROR_BYTES = 64 * 1024;
const ERROR_BODY_WAIT_MS = 500;

export function header({ headers }: Pick<DispatchResponse, 'headers'>, name: string): string | undefined {
  const value = headers[name];
  return Array.isArray(value) ? value.join(', ') : value;
}

/** Reads and decompresses a body. The limit holds both before and after. */
export async function readBody(response: DispatchResponse, maxBytes: number, host: string): Promise<Buffer> {
  const declared = Number(header(response, 'content-length'));
  if (declared > maxBytes) throw tooLarge(maxBytes, host);
  const chunks: Uint8Array[] = [];
  let length = 0;
  for await (const chunk of response.body) {
    length += chunk.length;
    if (length > maxBytes) throw tooLarge(maxBytes, host);
    chunks.push(chunk);
  }
  // Over HTTP/2, a stream that was cut short can look complete.
  if (length < declared) throw new Error('the response was cut short');
  const bytes = Buffer.concat(chunks, length);
  const encoding = header(response, 'content-encoding')?.trim().toLowerCase();
  return encoding ? decompress(bytes, encoding, maxBytes, host) : bytes;
}

/**
 * Reads a JSON document. A proxy can end a reply of no stated length cleanly although its backend died halfway, so a
 * document that starts as JSON and does not parse is then an outage. One of `expectedBytes` is whole in any case.
 */
export function readDocument(
  maxBytes: number,
  expectedBytes = Infinity,
): (response: DispatchResponse, url: URL) => Promise<Buffer> {
  return async (response, url) => {
    const bytes = await readBody(response, maxBytes, url.host);
    const mayBeCut = header(response, 'content-length') === undefined && bytes.length < expectedBytes;
    if (mayBeCut && /^\s*(?:\{|$)/.test(bytes.toString('latin1', 0, 256)) && parseJson(bytes) === undefined) {
      throw new Error('the response was cut short');
    }
    return bytes;
  };
}

/** Waits for the end of the reply to a HEAD, whose length and encoding describe a body that is not sent. */
export function drain(response: DispatchResponse): Promise<Buffer> {
  return readBody({ ...response, headers: {} }, MAX_ERROR_BYTES, '');
}

/** Gives `undefined` for a body that is huge, slow or broken, since the status alone is enough to go on. */
export function readErrorBody(response: DispatchResponse, signal: Signal): Promise<Buffer | undefined> {
  const read = (): Promise<Buffer> => readBody(response, MAX_ERROR_BYTES, '');
  return new Deadline(ERROR_BODY_WAIT_MS).run(() => new Error('slow body'), signal, read).catch(() => undefined);
}

async function decompress(bytes: Buffer, encoding: string, maxBytes: number, host: string): Promise<Buffer> {
  if (!['gzip', 'x-gzip', 'deflate', 'br'].includes(encoding)) return bytes;
  const zlib = await import('node:zlib');
  const expand = encoding === 'br' ? promisify(zlib.brotliDecompress) : promisify(zlib.unzip);
  try {
    return await expand(bytes, { maxOutputLength: maxBytes });
  } catch (error) {
    throw systemCode(error) === 'ERR_BUFFER_TOO_LARGE'
      ? tooLarge(maxBytes, host)
      : new Error(`damaged ${encoding} data`);
  }
}

export function tooLarge(maxBytes: number, host: string): PlacementError {
  return new PlacementError(
    'TOO_LARGE',
    `${host} has a reply of more than ${maxBytes / 2 ** 20} MiB, the limit. Check the image, or give its platforms in \`overrides\`.`,
  );
}
