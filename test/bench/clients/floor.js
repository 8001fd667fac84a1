// The least that undici can do: one challenge, one token a repository, digests checked. No retries, limits or redirects.
import { strictEqual } from 'node:assert';
import { Client, Pool } from 'undici';
import { ACCEPT, sha256 } from '../workload.js';
import { remembered, resolveWith } from './shared.js';

export async function resolveAll(host, names, concurrency, server) {
  const client =
    server === 'http2'
      ? new Client(`https://${host}`, { allowH2: true, pipelining: concurrency })
      : new Pool(`https://${host}`, { connections: concurrency });
  async function get(path, headers) {
    const response = await client.request({ method: 'GET', path, headers });
    return { headers: response.headers, bytes: Buffer.from(await response.body.arrayBuffer()) };
  }
  const [, realm, service] = /realm="(.*?)",service="(.*?)"/.exec((await get('/v2/')).headers['www-authenticate']);
  const tokenFor = remembered(async (repository) => {
    const { bytes } = await get(`${new URL(realm).pathname}?service=${service}&scope=repository:${repository}:pull`);
    return JSON.parse(bytes).token;
  });
  async function verified(repository, path, digest) {
    const authorization = `Bearer ${await tokenFor(repository)}`;
    const { headers, bytes } = await get(`/v2/${repository}/${path}`, { accept: ACCEPT, authorization });
    strictEqual(sha256(bytes), digest ?? headers['docker-content-digest']);
    return bytes;
  }
  const calls = {
    getManifest: ({ repository, tag }) => verified(repository, `manifests/${tag}`),
    getConfig: ({ repository }, digest) => verified(repository, `blobs/${digest}`, digest),
  };
  return resolveWith(calls, names, concurrency);
}
