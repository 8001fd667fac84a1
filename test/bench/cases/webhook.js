import { ok } from 'node:assert';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { fileURLToPath } from 'node:url';
import { worstOf } from '../report.js';
import { podReview } from '../specs.js';
import { referenceOf, times } from '../workload.js';

const BURST = 1000;

const script = (path) => fileURLToPath(new URL(path, import.meta.url));

export function trials({ hosts, folder }) {
  return [{ args: { folder, host: hosts.http2 } }];
}

async function startServer({ folder, host }) {
  const [cert, key] = ['cert.pem', 'key.pem'].map((name) => join(folder, name));
  const flags = ['--listen=127.0.0.1:0', `--tls-cert=${cert}`, `--tls-key=${key}`, `--allow-host=${host}`];
  const args = [script('../../../dist/cli/main.js'), 'webhook', ...flags, '--deadline=20s'];
  const child = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'] });
  process.on('exit', () => child.kill('SIGKILL'));
  const [line] = await once(child.stdout, 'data');
  child.stdout.resume();
  return JSON.parse(line).port;
}

/** A bare TLS client. It gives a function that posts one review at a time. */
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
  const connections = [];
  for (let at = 0; at < BURST; at += 1) connections.push(await openConnection(port));
  const requests = times(BURST, (at) => toRequest(podReview(referenceOf(args.host, 0), at)));
  for (const reply of await Promise.all(connections.map((send, at) => send(requests[at])))) {
    ok(reply.includes('"allowed":true') && reply.includes('"patch"') && !reply.includes('UNCONSTRAINED'), reply);
  }
  return counts();
}

export function rows([burst]) {
  return [
    [
      '1,000 pods of one image at once',
      'One look-up',
      `${worstOf(burst, 'manifests')} manifest GET in ${worstOf(burst, 'requests')} requests`,
      worstOf(burst, 'manifests') === 1,
    ],
  ];
}
