import type { Signal } from '../util/abort.js';
import type { DispatchRequest, DispatchResponse } from './dispatcher.js';

export type TransportRequest = Omit<DispatchRequest, 'signal'>;

/** Carries requests over connections that are already chosen: HTTP/1.1 by undici, or HTTP/2 by Node.js. */
export interface Transport {
  request(request: TransportRequest, signal: Signal): Promise<DispatchResponse>;
  /** How many requests the server takes at once, if they share one connection. */
  streams?(): number | undefined;
  destroy(): Promise<void> | void;
}

/** How a body controls the stream that feeds it. */
export interface Flow {
  pause(): void;
  resume(): void;
  abort(reason: Error): void;
}

const MAX_UNREAD_BYTES = 128 * 1024;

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
