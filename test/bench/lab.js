import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { generate } from 'selfsigned';

const SAMPLE_LIMIT_MS = 300_000;

async function writeCertificate(folder) {
  const pems = await generate([{ name: 'commonName', value: 'benchmark' }], {
    keyType: 'ec',
    algorithm: 'sha256',
    extensions: [
      { name: 'basicConstraints', cA: true },
      { name: 'subjectAltName', altNames: [{ type: 7, ip: '127.0.0.1' }] },
    ],
  });
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  writeFileSync(cert, pems.cert);
  writeFileSync(key, pems.private);
  return [cert, key];
}

/** A scratch folder and a registry of `imageCount` images, both of which end with this process. */
export async function startLab(imageCount) {
  const folder = mkdtempSync(join(tmpdir(), 'image-placement-bench-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  const [cert, key] = await writeCertificate(folder);
  // No login, proxy or Node.js option of the developer's reaches a client.
  const env = { PATH: process.env.PATH, HOME: folder, NODE_EXTRA_CA_CERTS: cert, SSL_CERT_FILE: cert };

  const server = fork(new URL('server.js', import.meta.url), [cert, key, imageCount, folder], { env });
  server.on('exit', (code) => {
    if (code !== 0) throw new Error('The registry of the benchmark stopped.');
  });
  const [hosts] = await once(server, 'message');
  async function counts() {
    server.send('counts');
    return (await once(server, 'message'))[0];
  }

  async function sample(module, args) {
    await counts();
    const child = fork(new URL('sample.js', import.meta.url), [JSON.stringify({ module, args })], {
      env,
      execArgv: ['--expose-gc', '--max-old-space-size=4096'],
      timeout: SAMPLE_LIMIT_MS,
    });
    let result;
    child.on('message', async (message) => {
      if (message.type === 'counts') child.send(await counts());
      else result = message.result;
    });
    const [code, signal] = await once(child, 'close');
    if (!result) throw new Error(`The sample ${JSON.stringify(args)} failed (${signal ?? `exit code ${code}`}).`);
    return result;
  }

  return { folder, hosts, sample, close: () => server.disconnect() };
}
