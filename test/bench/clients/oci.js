import { buffer } from 'node:stream/consumers';
import oci from 'oci-registry-client';
import { remembered, resolveWith } from './shared.js';

export function resolveAll(host, names, concurrency) {
  // A client serves one repository, and keeps its token.
  const clientFor = remembered(
    (repository) =>
      new oci.RegistryClientV2({
        name: `https://${host}/${repository}`,
        acceptOCIManifests: true,
        acceptManifestLists: true,
      }),
  );
  const calls = {
    async getManifest({ repository, tag }) {
      const { resp } = await clientFor(repository).getManifest({ ref: tag });
      return Buffer.from(await resp.dockerBody());
    },
    getConfig: async ({ repository }, digest) =>
      buffer((await clientFor(repository).createBlobReadStream({ digest })).stream),
  };
  return resolveWith(calls, names, concurrency);
}
