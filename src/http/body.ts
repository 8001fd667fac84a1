import { promisify } from 'node:util';
import { PlacementError, systemCode } from '../errors.js';
import { Deadline, type Signal } from '../util/abort.js';
import { parseJson } from '../util/text.js';
import type { DispatchResponse } from './dispatcher.js';

const MAX_ERROR_BYTES = 64 * 1024;
const ERROR_BODY_WAIT_MS = 500;
const MAX_UNREAD_BYTES = 128 * 1024;

export function header({ headers }: Pick<DispatchResponse, 'headers'>, name: string): string | undefined {
  const value = headers[name];
  return Array.isArray(value) ? value.join(', ') : value;
}

/** Reads and decompresses a body. The size limit applies both before and after decompression. */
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
 * Reads a JSON document. When its backend dies, a proxy may end a reply with no Content-Length as if it were complete.
 * So such a reply counts as cut short if it starts as JSON, does not parse, and is smaller than `expectedBytes`.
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

/** How a body controls the stream that feeds it. */
export interface Flow {
  pause(): void;
  resume(): void;
  abort(reason: Error): void;
}

/** A response body that costs far less than a Node.js stream. It pauses the connection while its reader is behind. */
export class Chunks implements AsyncIterableIterator<Uint8Array> {
  readonly #unread: Uint8Array[] = [];
  #unreadBytes = 0;
  #ended = false;
  #error: Error | undefined;
  #wake: (() => void) | undefined;

  constructor(private readonly flow: () => Flow | undefined) {}

  push(chunk: Uint8Array): void {
    this.#unread.push(chunk);
    this.#unreadBytes += chunk.length;
    if (this.#unreadBytes >= MAX_UNREAD_BYTES) this.flow()?.pause();
    this.#wake?.();
  }

  end(error?: Error): void {
    if (!this.#ended) this.#error = error;
    this.#ended = true;
    this.#wake?.();
  }

  async next(): Promise<IteratorResult<Uint8Array>> {
    if (this.#unread.length === 0) this.flow()?.resume();
    if (this.#unread.length === 0 && !this.#ended) await new Promise<void>((resolve) => (this.#wake = resolve));
    if (this.#error) throw this.#error;
    const value = this.#unread.shift();
    this.#unreadBytes -= value?.length ?? 0;
    return value ? { value } : { done: true, value };
  }

  /** Called when the reader stops early. */
  return(): Promise<IteratorResult<Uint8Array>> {
    if (!this.#ended) this.flow()?.abort(new Error('the rest of the body is not needed'));
    return Promise.resolve({ done: true, value: undefined });
  }

  [Symbol.asyncIterator](): this {
    return this;
  }
}
