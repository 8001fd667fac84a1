// The nodes of the test cluster, and an oracle for what each can run that shares no code with the SDK.

export const OS = 'kubernetes.io/os';
export const ARCH = 'kubernetes.io/arch';
export const BUILD = 'node.kubernetes.io/windows-build';

/** A node that is ready and has room for any number of pods. */
export function readyNode(name: string, labels: Record<string, string>) {
  return {
    apiVersion: 'v1',
    kind: 'Node',
    metadata: { name, labels },
    spec: {},
    status: {
      allocatable: { pods: '100000', cpu: '100000', memory: '1000Ti' },
      conditions: [{ type: 'Ready', status: 'True' }],
    },
  };
}

const linux = (name: string, arch: string, labels = {}) => readyNode(name, { [OS]: 'linux', [ARCH]: arch, ...labels });
const windows = (name: string, arch: string, build?: number, labels = {}) =>
  readyNode(name, { [OS]: 'windows', [ARCH]: arch, ...(build && { [BUILD]: `10.0.${build}` }), ...labels });

export const FLEET = [
  linux('amd64-a', 'amd64', { zone: 'a', disks: '1' }),
  linux('amd64-b', 'amd64', { zone: 'b', disks: '8' }),
  linux('arm64-a', 'arm64', { zone: 'a', disks: '4' }),
  linux('arm64-b', 'arm64', { zone: 'b' }),
  linux('arm', 'arm', { disks: '1' }),
  linux('i386', '386', { zone: 'a' }),
  linux('ppc64le', 'ppc64le', { zone: 'b', disks: '8' }),
  linux('riscv64', 'riscv64'),
  linux('s390x', 's390x', { zone: 'a', disks: '4' }),
  windows('win-2016', 'amd64', 14393, { zone: 'a' }),
  windows('win-2019', 'amd64', 17763, { zone: 'b', disks: '4' }),
  windows('win-2004', 'amd64', 19041),
  windows('win-2022', 'amd64', 20348, { zone: 'a', disks: '8' }),
  windows('win-23h2', 'amd64', 25398, { zone: 'b' }),
  windows('win-2025', 'amd64', 26100, { zone: 'a', disks: '1' }),
  windows('win-2025-arm64', 'arm64', 26100, { zone: 'b' }),
  // Stands for a release that the SDK has never heard of.
  windows('win-future', 'amd64', 29500, { zone: 'b', disks: '4' }),
  windows('win-unlabelled', 'amd64', undefined, { zone: 'a' }),
];

interface Rules {
  allow32BitOn64Bit?: boolean;
  windows?: { isolation?: 'process' | 'hyperv' };
}

/** Nodes have no label for the CPU variant, so the variant cannot count. */
function canRun(labels: Record<string, string>, platform: string, rules: Rules) {
  const [, os, build, arch] = /^(\w+)(?:\(10\.0\.(\d+)[.\d]*\))?\/(\w+)/.exec(platform)!;
  const widened = rules.allow32BitOn64Bit && { '386': 'amd64', arm: 'arm64' }[arch];
  if (labels[OS] !== os || (labels[ARCH] !== arch && labels[ARCH] !== widened)) return false;
  if (build === undefined) return true;

  const image = Number(build);
  const host = Number(labels[BUILD]?.split('.')[2]);
  const runsOnNewerHosts = rules.windows?.isolation === 'hyperv' || image >= 20348;
  return runsOnNewerHosts ? image <= host : image === host;
}

/** The sorted names of the nodes that can run every image, each given as its platforms. */
export function nodesThatRun(images: (string | string[])[], rules: Rules = {}) {
  return FLEET.filter(({ metadata }) =>
    images.every((platforms) => [platforms].flat().some((platform) => canRun(metadata.labels, platform, rules))),
  )
    .map(({ metadata }) => metadata.name)
    .sort();
}

/** From an index, containerd pulls no amd64 entry above v1, and chooses as it would for process isolation. */
export function nodesThatPull(image: string | string[], options: Rules = {}) {
  if (typeof image === 'string') return nodesThatRun([image], options);
  return nodesThatRun([image.filter((platform) => !/amd64\/v[2-4]/.test(platform))], {
    ...options,
    windows: undefined,
  });
}
