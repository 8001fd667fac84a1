import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { type Reply, reply, type Request } from './server.js';

/** Gets the reply that a healthy registry would send. Gives another, or nothing if it has taken `response` over. */
export type Fault = (normal: Reply, request: Request, response: any) => Reply | void | Promise<Reply | void>;

export const status =
  (...parts: Parameters<typeof reply>): Fault =>
  () =>
    reply(...parts);

/** Sets headers of the normal reply; `undefined` removes one. */
export const headers =
  (changes: Record<string, string | string[] | undefined>) =>
  (normal: Reply): Reply => {
    const entries = Object.entries({ ...normal.headers, ...changes }).filter(([, value]) => value !== undefined);
    return { ...normal, headers: Object.fromEntries(entries) as Reply['headers'] };
  };

/** Changes the body and keeps the headers, the digest among them. */
export const body =
  (change: (text: string) => string): Fault =>
  (normal) => ({ ...normal, body: Buffer.from(change(Buffer.from(normal.body).toString())) });

export const gzip = (normal: Reply): Reply => ({
  ...headers({ 'content-encoding': 'gzip' })(normal),
  body: gzipSync(normal.body),
});

export const redirect =
  (code: number, to: (request: Request) => string): Fault =>
  (_normal, request) =>
    reply(code, '', { location: to(request) });

export const delay =
  (ms: number): Fault =>
  (normal) =>
    sleep(ms, normal);

/** Holds the reply back until the promise settles. */
export const until =
  (released: Promise<unknown>): Fault =>
  (normal) =>
    released.then(() => normal);

/** Reads the request and never answers. */
export const silence: Fault = () => {};

/** Drops the connection (the stream, over HTTP/2) with no answer. */
export const reset: Fault = (_normal, _request, response) => void response.destroy(new Error('reset'));

export const resetMidBody: Fault = (normal, _request, response) => {
  response.writeHead(normal.status, { ...normal.headers, 'content-length': normal.body.length });
  response.write(normal.body.subarray(0, normal.body.length >> 1), () => response.destroy(new Error('reset')));
};

/** Sends the headers, then a space every 20 ms until the client hangs up. */
export const drip: Fault = (normal, _request, response) => {
  response.writeHead(normal.status, normal.headers);
  const timer = setInterval(() => response.write(' '), 20);
  response.once('close', () => clearInterval(timer));
};

/** Streams up to `total` spaces with no Content-Length, as fast as the client reads. `sent()` says how far it got. */
export function flood(total: number) {
  const chunk = Buffer.alloc(64 * 1024, ' ');
  let sent = 0;
  const fault: Fault = (normal, _request, response) => {
    let left = total;
    const pump = () => {
      while (left > 0) {
        left -= chunk.length;
        sent += chunk.length;
        if (!response.write(chunk)) return;
      }
      response.end(normal.body);
    };
    response.writeHead(normal.status, normal.headers).on('drain', pump);
    pump();
  };
  return Object.assign(fault, { sent: () => sent });
}

/** A token bucket that holds one second's requests. It answers `code`, with no Retry-After, when it is empty. */
export function tokenBucket(perSecond: number, code = 429, burst = perSecond): Fault {
  let [tokens, filledAt] = [burst, performance.now()];
  return (normal, { at }) => {
    [tokens, filledAt] = [Math.min(burst, tokens + ((at - filledAt) * perSecond) / 1000), at];
    if (tokens < 1) return reply(code);
    tokens -= 1;
    return normal;
  };
}

/** Ends a reply of no stated length cleanly halfway, as a proxy does when its backend dies. */
export const cutShort: Fault = (normal, _request, response) => {
  response.writeHead(normal.status, normal.headers).write(normal.body.subarray(0, normal.body.length >> 1));
  response.end();
};
