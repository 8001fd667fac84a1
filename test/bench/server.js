// A registry with a Bearer challenge for each repository and a delay on each request, in a process of its own.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream, readFileSync, statSync } from 'node:fs';
import { createSecureServer } from 'node:http2';
import { createServer } from 'node:https';
import { basename, join } from 'node:path';
import { pipeline } from 'node:stream';
import { buildImage, DELAY_MS, IMAGES, LIMITS, nameOf, ORDERS, PRIVATE, times } from './workload.js';

const [certFile, keyFile, imageCount, folder] = process.argv.slice(2);

const documents = new Map();
function push(number, { repository, tag }) {
  const { top, children } = buildImage(number);
  documents.set(`/v2/${repository}/manifests/${tag}`, top);
  for (const manifest of [top, ...children.map((child) => child.manifest)]) {
    documents.set(`/v2/${repository}/manifests/${manifest.descriptor.digest}`, manifest);
  }
  for (const { config } of children) documents.set(`/v2/${repository}/blobs/${config.descriptor.digest}`, config);
}
times(Number(imageCount), (number) => push(number, nameOf(number, ORDERS[0])));
times(IMAGES, (number) => push(number, nameOf(number, ORDERS[1])));
push(PRIVATE.number, PRIVATE);

const zero = () => ({
  connections: 0,
  requests: 0,
  challenges: 0,
  tokens: 0,
  heads: 0,
  manifests: 0,
  configs: 0,
  refused: 0,
});
let counts = zero();

const json = (status, body, headers) => [
  status,
  { 'content-type': 'application/json', ...headers },
  Buffer.from(JSON.stringify(body)),
];

function answer({ method, url, headers }) {
  const { origin, pathname, searchParams } = new URL(`https://${headers[':authority'] ?? headers.host}${url}`);
  if (pathname === '/token') {
    counts.tokens += 1;
    if (searchParams.get('scope')?.includes(PRIVATE.repository) && headers.authorization !== `Basic ${PRIVATE.auth}`)
      return json(401, { errors: [{ code: 'UNAUTHORIZED' }] });
    // One scope a token, as some registries insist.
    return json(200, { token: Buffer.from(searchParams.get('scope') ?? 'none').toString('hex'), expires_in: 300 });
  }
  const [, repository, kind] = /^\/v2\/(.+)\/(manifests|blobs|tags)\//.exec(pathname) ?? [];
  const scope = repository && `repository:${repository}:pull`;
  if (scope ? headers.authorization !== `Bearer ${Buffer.from(scope).toString('hex')}` : !headers.authorization) {
    counts.challenges += 1;
    const challenge = `Bearer realm="${origin}/token",service="bench"${scope ? `,scope="${scope}"` : ''}`;
    return json(401, { errors: [{ code: 'UNAUTHORIZED' }] }, { 'www-authenticate': challenge });
  }
  if (!scope) return json(200, {});

  counts[method === 'HEAD' ? 'heads' : kind === 'blobs' ? 'configs' : 'manifests'] += 1;
  // A case puts this repository's content into the scratch folder, in files that are named by digest.
  if (repository === 'from-files') {
    const path = join(folder, basename(pathname));
    return [200, {}, { path, length: statSync(path).size }];
  }
  const document = documents.get(pathname);
  if (!document) return json(404, { errors: [{ code: 'MANIFEST_UNKNOWN' }] });
  const type = kind === 'blobs' ? 'application/octet-stream' : document.descriptor.mediaType;
  return [200, { 'content-type': type, 'docker-content-digest': document.descriptor.digest }, document.bytes];
}

/** A token bucket, full at the start of each sample. It stands in front of every request, tokens too. */
function limiter({ perSecond, burst, status }) {
  let [tokens, filledAt] = [burst, 0];
  return (request) => {
    const now = performance.now();
    [tokens, filledAt] = [Math.min(burst, tokens + ((now - filledAt) * perSecond) / 1000), now];
    if (tokens >= 1) {
      tokens -= 1;
      return answer(request);
    }
    counts.refused += 1;
    return json(status, {});
  };
}

/** Refuses one request in ten, by a fixed sequence of random numbers. */
function flaky({ status }) {
  return (request) => {
    if (createHash('sha256').update(String(counts.requests)).digest()[0] >= 25.6) return answer(request);
    counts.refused += 1;
    return json(status, {});
  };
}

const serveBy =
  (decide, delayMs = DELAY_MS) =>
  (request, response) => {
    counts.requests += 1;
    const [status, headers, body] = decide(request);
    setTimeout(() => {
      if (request.stream?.destroyed) return;
      response.writeHead(status, {
        ...headers,
        'content-length': body.length,
        'docker-distribution-api-version': 'registry/2.0',
      });
      if (request.method === 'HEAD') response.end();
      else if (body.path) pipeline(createReadStream(body.path), response, () => {});
      else response.end(body);
    }, delayMs);
  };
const serve = serveBy(answer);

async function listen(server) {
  server.on('connection', () => (counts.connections += 1));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `127.0.0.1:${server.address().port}`;
}

const tls = { cert: readFileSync(certFile), key: readFileSync(keyFile) };
process.on('disconnect', () => process.exit());
process.on('message', () => {
  process.send(counts);
  counts = zero();
});
process.send({
  http2: await listen(createSecureServer({ ...tls, allowHTTP1: true }, serve)),
  http1: await listen(createServer(tls, serve)),
  undelayed: {
    http2: await listen(createSecureServer({ ...tls, allowHTTP1: true }, serveBy(answer, 0))),
    http1: await listen(createServer(tls, serveBy(answer, 0))),
  },
  limited: await Promise.all(
    LIMITS.map((limit) => listen(createSecureServer(tls, serveBy(limit.perSecond ? limiter(limit) : flaky(limit))))),
  ),
});
