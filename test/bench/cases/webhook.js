import { ok, strictEqual } from 'node:assert';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { fileURLToPath } from 'node:url';
import { medianOf, number, ratio, worstOf } from '../report.js';
import { podReview } from '../specs.js';
import { referenceOf, times } from '../workload.js';

const CONNECTIONS = 16;
const WORKLOADS = 100;
const WARM_UP = 10_000;
const REVIEWS = 20_000;
const BURST = 1000;

const script = (path) => fileURLToPath(new URL(path, import.meta.url));

export function trials({ hosts, folder }) {
  return ['allow-all', 'webhook', 'burst'].map((mode) => ({ args: { mode, folder, host: hosts.http2 } }));
}

async function startServer({ mode, folder, host }) {
  const [cert, key] = ['cert.pem', 'key.pem'].map((name) => join(folder, name));
  const flags = ['--listen=127.0.0.1:0', `--tls-cert=${cert}`, `--tls-key=${key}`, `--allow-host=${host}`];
  const args =
    mode === 'allow-all'
      ? [script('../clients/allow-all.js'), cert, key]
      : [script('../../../dist/cli/main.js'), 'webhook', ...flags, '--deadline=20s'];
  const child = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'] });
  process.on('exit', () => child.kill('SIGKILL'));
  const [line] = await once(child.stdout, 'data');
  child.stdout.resume();
  return JSON.parse(line).port;
}

/** A bare TLS client, so that the server is the bottleneck. It gives a function that posts one review at a time. */
async function openConnection(port) {
  const socket = connect({ host: '127.0.0.1', port, noDelay: true }).setEncoding('latin1');
  await once(socket, 'secureConnect');
  let [reply, done] = ['', undefined];
  socket.on('data', (text) => {
    reply += text;
    if (reply.endsWith('}}')) done(reply);
  });
  return (request) =>
    new Promise((resolve) => {
      [reply, done] = ['', resolve];
      socket.write(request);
    });
}

function toRequest(review) {
  const body = JSON.stringify(review);
  return Buffer.from(`POST /mutate?timeout=30s HTTP/1.1\r\nHost: a\r\nContent-Length: ${body.length}\r\n\r\n${body}`);
}

export async function measure(args, counts) {
  const port = await startServer(args);
  const isBurst = args.mode === 'burst';
  const connections = [];
  for (let at = 0; at < (isBurst ? BURST : CONNECTIONS); at += 1) connections.push(await openConnection(port));
  // The pods of one workload differ in their names and in the name of their token's volume.
  const requests = times(BURST, (at) => toRequest(podReview(referenceOf(args.host, isBurst ? 0 : at % WORKLOADS), at)));

  async function post(total) {
    let sent = 0;
    const start = performance.now();
    await Promise.all(
      connections.map(async (send) => {
        while (sent < total) {
          const reply = await send(requests[sent++ % requests.length]);
          ok(reply.includes('"allowed":true') && !reply.includes('UNCONSTRAINED'), reply);
          strictEqual(reply.includes('"patch"'), args.mode !== 'allow-all');
        }
      }),
    );
    return (total / (performance.now() - start)) * 1000;
  }
  await post(isBurst ? BURST : WARM_UP);
  return isBurst ? counts() : { perSecond: await post(REVIEWS) };
}

export function rows([floor, ours, burst]) {
  const [rate, reference] = [ours, floor].map((trial) => medianOf(trial, 'perSecond'));
  return [
    [
      'The webhook over HTTPS, known images',
      'At least half the rate of parsing and allowing',
      `${ratio(rate / reference)}: ${number(rate)} against ${number(reference)} reviews a second`,
      rate / reference >= 0.5,
    ],
    [
      '1,000 pods of one image at once',
      'One look-up',
      `${worstOf(burst, 'manifests')} manifest GET in ${worstOf(burst, 'requests')} requests`,
      worstOf(burst, 'manifests') === 1,
    ],
  ];
}
