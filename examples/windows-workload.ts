import { checkKubernetesNodes, placeWorkload, RegistryClient, windowsRuntimeClass } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

const server = await startTestRegistry();
const runtimeClass = windowsRuntimeClass('ltsc2022');
const pod = {
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name: 'reports' },
  spec: {
    runtimeClassName: runtimeClass.metadata.name,
    containers: [{ name: 'reports', image: `${server.host}/sample/windows:1` }],
  },
};
const placed = await placeWorkload(pod, {
  sources: [new RegistryClient({ credentials: [] })],
  runtimeClasses: [runtimeClass],
});

// In a cluster, these come from the API server.
const nodes = ['10.0.17763', '10.0.20348'].map((build) => ({
  metadata: {
    name: `windows-${build}`,
    labels: { 'kubernetes.io/os': 'windows', 'kubernetes.io/arch': 'amd64', 'node.kubernetes.io/windows-build': build },
  },
}));
const { summary, rejected } = checkKubernetesNodes(placed, nodes);
console.log(summary);
for (const { name, reasons } of rejected) console.log(`${name}: ${reasons[0]?.message}`);
await server.close();
