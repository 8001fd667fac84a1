// For sites where only the swarm's manager can reach the registry. It reads the manifests in your place.
import type Docker from 'dockerode';
import { formatPlatform, type ImageSource, parsePlatform, type Platform, PlacementError } from 'image-placement';

interface Distribution {
  Descriptor: { mediaType: string; digest: string };
  Platforms: { os?: string; architecture?: string; variant?: string; 'os.version'?: string }[] | null;
}

const TIMEOUT_MS = 15_000;

/** `docker` is a connection to a manager, such as `new Docker({ protocol: 'ssh', host: 'manager' })`. */
export function managerSource(docker: Docker, authconfig?: Docker.AuthConfig): ImageSource {
  const name = "the manager's registry access";
  return {
    name,
    async resolve(image, { signal } = {}) {
      const timeout = AbortSignal.timeout(TIMEOUT_MS);
      const { Descriptor, Platforms } = await new Promise<Distribution>((resolve, reject) => {
        const path = `/distribution/${encodeURI(image)}/json`;
        const abortSignal = signal ? AbortSignal.any([signal, timeout]) : timeout;
        docker.modem.dial(
          { path, method: 'GET', statusCodes: { 200: true }, authconfig, abortSignal },
          (error, body) => {
            if (error) reject(explain(error, image, timeout.aborted));
            else resolve(body as Distribution);
          },
        );
      });
      // Attestations are listed as unknown/unknown.
      const listed = (Platforms ?? []).filter(({ os }) => os !== 'unknown');
      // Older engines give no platform for a single OCI manifest. That must not be read as "runs anywhere".
      if (listed.length === 0 || listed.some(({ os, architecture }) => !os || !architecture)) {
        throw new PlacementError('INVALID_MANIFEST', `The manager names no platform for ${image}.`, { image });
      }
      const platforms = listed.map(({ os = '', architecture = '', variant, 'os.version': osVersion }): Platform =>
        parsePlatform(
          formatPlatform({ os, architecture, ...(variant && { variant }), ...(osVersion && { osVersion }) }),
        ),
      );
      return {
        reference: image,
        digest: Descriptor.digest,
        kind: /index|list/.test(Descriptor.mediaType) ? 'index' : 'manifest',
        platforms,
        manifests: platforms.map((platform) => ({ platform })),
        freshness: 'live',
        source: name,
        warnings: [],
      };
    },
  };
}

/** The code decides what happens next. In an outage, for example, a service keeps its placement. */
function explain(error: Error & { statusCode?: number }, image: string, isLate: boolean): PlacementError {
  const codes = { 401: 'DENIED', 403: 'DENIED', 404: 'NOT_FOUND' } as const;
  const known = Object.entries(codes).find(([status]) => Number(status) === error.statusCode)?.[1];
  const message = `The manager could not read ${image}: ${error.message}`;
  return new PlacementError(isLate ? 'TIMEOUT' : (known ?? 'UNREACHABLE'), message, { image, cause: error });
}
