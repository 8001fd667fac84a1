import { spawn } from 'node:child_process';
import dns from 'node:dns';
import { once } from 'node:events';
import { connect as connectTcp, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { resolveImages } from 'image-placement';
import { expect, onTestFinished, test, vi } from 'vitest';
import { scratch } from '../cli/support.js';
import { connect } from '../support/client.js';
import * as faults from '../support/faults.js';
import { failure } from '../support/outcomes.js';
import { startRegistry } from '../support/registry.js';
import { overlappingTests } from './overlap.js';

const overlapping = overlappingTests();

const TIMEOUT_MS = 2000;
const SLOW = faults.delay(0.55 * TIMEOUT_MS);

overlapping(
  'where each request takes 55% of `timeoutMs`, a warm client works too, with one HEAD or a HEAD and a GET',
  async () => {
    const registry = await startRegistry({ images: {} });
    const first = registry.push('app:1', ['linux/amd64']);
    registry.inject(SLOW);
    const { resolveUnchecked: resolve } = connect(registry, { timeoutMs: TIMEOUT_MS });
    expect([(await resolve('app:1')).digest, (await resolve('app:1')).digest]).toEqual([first, first]);
    const second = registry.push('app:1', ['linux/arm64']);
    expect((await resolve('app:1')).digest).toBe(second);
    expect(registry.requests.map(({ method }) => method)).toEqual(['GET', 'HEAD', 'HEAD', 'GET']);
  },
);

overlapping('so does a queue of images from the disk cache, which does not know that the host is slow', async () => {
  const registry = await startRegistry({ images: {}, http2: true });
  const names = ['a:1', 'b:1', 'c:1', 'd:1', 'e:1'];
  const digests = names.map((name) => registry.push(name, ['linux/amd64']));
  const options = { timeoutMs: TIMEOUT_MS, concurrency: 2, cache: { directory: scratch('cache') } };
  const resolveAll = async () => {
    const images = names.map((name) => `${registry.host}/${name}`);
    const results = await resolveImages(images, { sources: [connect(registry, options).client] });
    return [...results.values()].map((result: any) => result.digest ?? result.code);
  };
  await resolveAll();
  registry.inject(SLOW);
  expect(await resolveAll()).toEqual(digests);
});

function resolveEveryNameTo(...addresses: string[]) {
  const found = addresses.map((address) => ({ address, family: address.includes(':') ? 6 : 4 }));
  const spy = vi
    .spyOn(dns, 'lookup')
    .mockImplementation(((_name: string, _options: object, done: any) => done(null, found)) as any);
  onTestFinished(() => spy.mockRestore());
}

/** Forwards to a port, but its backlog is full at first. The kernel then drops a SYN, and sends it again after 1 s. */
async function startSlowHandshakes(port: number, busyMs: number) {
  const script = `
    const net = require('node:net');
    const forward = (socket) => socket.on('error', () => {}).pipe(net.connect(${port}, '127.0.0.1').on('error', () => {})).pipe(socket);
    const server = net.createServer(forward).listen({ port: 0, host: '127.0.0.1', backlog: 1 }, () => {
      require('node:fs').writeSync(1, String(server.address().port));
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ${busyMs});
    });`;
  const child = spawn(process.execPath, ['-e', script]);
  onTestFinished(() => void child.kill('SIGKILL'));
  const own = Number(String((await once(child.stdout, 'data'))[0]));
  for (const filler of [0, 1, 2].map(() => connectTcp(own, '127.0.0.1').on('error', () => {}))) {
    onTestFinished(() => void filler.destroy());
  }
  await sleep(50);
  return own;
}

const onLinux = test.runIf(process.platform === 'linux');
const plain = (host: string) => ({ hosts: { [host]: { plainHttp: true } }, retries: 0 });

onLinux('nodejs/node#54359: a slow handshake over IPv4 is not given up for an IPv6 address that fails', async () => {
  const registry = await startRegistry();
  const host = `dual.localhost:${await startSlowHandshakes(registry.port, 700)}`;
  resolveEveryNameTo('127.0.0.1', '::1');
  expect((await connect({ host }, plain(host)).resolve('sample/web:1')).kind).toBe('index');
});

onLinux('an address that never answers does not hold up the next', async () => {
  const port = await startSlowHandshakes(1, 60_000);
  const registry = await startRegistry();
  const second = createServer((socket) =>
    socket.pipe(connectTcp(registry.port, '127.0.0.1').on('error', () => {})).pipe(socket.on('error', () => {})),
  );
  await once(second.listen(port, '127.0.0.2'), 'listening');
  onTestFinished(() => void second.close());
  resolveEveryNameTo('127.0.0.1', '127.0.0.2');
  const host = `dual.localhost:${port}`;
  expect((await connect({ host }, plain(host)).resolve('sample/web:1')).kind).toBe('index');
});

test('a name whose addresses all refuse is UNREACHABLE', async () => {
  const registry = await startRegistry();
  await registry.close();
  resolveEveryNameTo('127.0.0.1', '::1');
  const host = `dual.localhost:${registry.port}`;
  expect(await failure(connect({ host }, plain(host)).resolve('app'))).toMatchObject({
    code: 'UNREACHABLE',
    message: expect.stringContaining('ECONNREFUSED'),
  });
});
