import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { Deadline } from '../../src/util/abort.js';
import { Connector } from '../../src/http/connect.js';
import type { HttpRequest } from '../../src/http/send.js';
import { flood } from '../support/faults.js';
import { reply, startServer } from '../support/server.js';

// No public call hands out a body's stream, so these tests use the bottom layer of the request stack alone.

const MIB = 2 ** 20;

async function download(http2: boolean, read: HttpRequest['read']) {
  const [body, closed] = [flood(64 * MIB), vi.fn()];
  const server = await startServer((request, response) => body(reply(200), request, response.once('close', closed)), {
    tls: true,
    http2,
  });
  const connector = new Connector({
    settingsFor: () => ({}),
    findCertificates: async () => ({ ca: [server.hosts[server.host].ca] }),
    env: {},
    userAgent: 'test',
    maxConnections: 1,
    onRequest: undefined,
  });
  onTestFinished(() => connector.close());
  const request: HttpRequest = {
    server: { name: server.host, url: new URL(server.url), settings: {} },
    target: '/layer',
    method: 'GET',
    accept: '*/*',
    read,
    secrets: new Set(),
  };
  return { sent: body.sent, closed, done: connector.send(request, new Deadline(30_000)) };
}

describe.each([
  ['HTTP/1.1', false],
  ['HTTP/2', true],
])('%s', (_, http2) => {
  test('a body waits for a slow reader, and then arrives whole', async () => {
    let [received, sentWhileWaiting] = [0, 0];
    const { sent, done } = await download(http2, async ({ body }) => {
      await sleep(700);
      sentWhileWaiting = sent();
      for await (const chunk of body) received += chunk.length;
      return Buffer.alloc(0);
    });
    await done;
    expect(received).toBe(64 * MIB);
    expect(sentWhileWaiting).toBeLessThan(16 * MIB);
  });

  test('a reader that stops early ends the download', async () => {
    const { sent, closed, done } = await download(http2, async ({ body }) => {
      for await (const chunk of body) return Buffer.from(chunk);
      throw new Error('The body is empty.');
    });
    await done;
    await vi.waitFor(() => expect(closed).toHaveBeenCalled(), 5000);
    expect(sent()).toBeLessThan(16 * MIB);
  });
});
