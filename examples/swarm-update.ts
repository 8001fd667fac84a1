import type Docker from 'dockerode';
import { findImages, type Placed, placeService, type RegistryClient } from 'image-placement';

/** Creates the service, or updates it if it exists. */
export async function deploy(
  docker: Docker,
  registry: RegistryClient,
  wanted: Docker.ServiceSpec & { Name: string },
): Promise<Placed<Docker.ServiceSpec>> {
  // The name filter matches prefixes.
  const services = await docker.listServices({ filters: { name: [wanted.Name] } });
  const live = services.find(({ Spec }) => Spec?.Name === wanted.Name);

  // With `previous`, a registry outage keeps the live placement and pin, so nothing restarts.
  const placed = await placeService<Docker.ServiceSpec>(wanted, { sources: [registry], previous: live?.Spec });
  for (const { message } of placed.warnings) console.warn(message);

  const [image] = findImages(wanted);
  const authconfig = image === undefined ? undefined : await registry.authFor(image);
  if (live) {
    // Without _query and _body, dockerode also puts the whole spec, secrets included, in the URL.
    await docker
      .getService(live.ID)
      .update({ _query: { version: live.Version?.Index }, _body: placed.spec, authconfig });
  } else {
    // The login goes first. As a field of the spec it compiles, and is lost.
    await docker.createService(authconfig ?? {}, placed.spec);
  }
  return placed;
}
