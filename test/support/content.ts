import { connect } from './client.js';
import { OCI_CONFIG, OCI_INDEX, OCI_MANIFEST, startRegistry } from './registry.js';

/** An empty repository `app` to fill by hand, and a client for it. Each builder gives a descriptor. */
export async function startRawRepository(options?: Parameters<typeof connect>[1]) {
  const registry = await startRegistry({ images: {} });
  const repository = registry.repository('app');
  const connection = connect(registry, options);
  return {
    registry,
    repository,
    ...connection,
    image: (config: object | string, extra: object = {}, configType = OCI_CONFIG) =>
      repository.putManifest(
        { schemaVersion: 2, config: repository.putBlob(config, configType), layers: [], ...extra },
        OCI_MANIFEST,
      ),
    index: (...manifests: object[]) => repository.putManifest({ schemaVersion: 2, manifests }, OCI_INDEX),
    /** Tags a stored manifest, and resolves that tag. */
    resolveTagged({ digest }: { digest: string }) {
      repository.manifests.set('1', repository.manifests.get(digest)!);
      return connection.resolve('app:1');
    },
  };
}

export const linux = (architecture: string, variant?: string) => ({ os: 'linux', architecture, variant });
