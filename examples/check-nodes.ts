import type Docker from 'dockerode';
import { checkSwarmNodes, placeService, type RegistryClient } from 'image-placement';

/** Creates the service only if some node can run it. Otherwise it prints why none can. */
export async function deployIfItFits(
  docker: Docker,
  registry: RegistryClient,
  wanted: Docker.ServiceSpec,
): Promise<boolean> {
  const placed = await placeService(wanted, { sources: [registry] });
  const { eligible, rejected, summary } = checkSwarmNodes(placed, await docker.listNodes());
  console.log(summary);
  if (eligible.length === 0) {
    for (const { name, reasons } of rejected)
      console.log(`${name}: ${reasons.map(({ message }) => message).join('; ')}`);
    return false;
  }
  const [decision] = placed.images;
  await docker.createService((decision && (await registry.authFor(decision.image))) ?? {}, placed.spec);
  return true;
}
