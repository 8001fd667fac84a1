import type Docker from 'dockerode';
import { windowsNodeLabels } from 'image-placement';

/** Labels each Windows node with its build, which only the node's own engine knows. Run it again after an OS upgrade. */
export async function labelWindowsNodes(manager: Docker, engines: Docker[]): Promise<void> {
  for (const engine of engines) {
    const { OSType, OSVersion, Swarm } = await engine.info();
    if (OSType !== 'windows') continue;

    const node = manager.getNode(Swarm.NodeID);
    const { Spec, Version } = await node.inspect();
    const Labels = { ...Spec.Labels, ...windowsNodeLabels(OSVersion) };
    await node.update({ ...Spec, Labels, version: Version.Index });
  }
}
