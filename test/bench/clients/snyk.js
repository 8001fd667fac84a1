// Its getManifest picks one platform and keeps no token, so this uses its raw call, and adds the token cache it lacks.
import snyk from '@snyk/docker-registry-v2-client';
import { ACCEPT } from '../workload.js';
import { remembered, resolveWith } from './shared.js';

export function resolveAll(host, names, concurrency) {
  const tokenFor = remembered((repository) => snyk.getAuthTokenForEndpoint(host, `/${repository}/tags/list`, '', ''));
  async function get(repository, path) {
    const headers = { Accept: ACCEPT, Authorization: `Bearer ${await tokenFor(repository)}` };
    return (await snyk.registryCall(`${host}/v2/${repository}/${path}`, '', '', { headers, parse_response: false }))
      .body;
  }
  const calls = {
    getManifest: ({ repository, tag }) => get(repository, `manifests/${tag}`),
    getConfig: ({ repository }, digest) => get(repository, `blobs/${digest}`),
  };
  return resolveWith(calls, names, concurrency);
}
