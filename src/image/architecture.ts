export interface Cpu {
  architecture: string;
  variant?: string;
}

interface Machine extends Cpu {
  /** What `uname -m`, or Windows, reports. A Swarm node passes it on unchanged. */
  name: string;
  /** Set when only this OS uses the spelling. */
  os?: string;
}

export const MACHINES: readonly Machine[] = [
  { name: 'x86_64', architecture: 'amd64' },
  { name: 'i686', architecture: '386' },
  { name: 'aarch64', architecture: 'arm64', os: 'linux' },
  { name: 'arm64', architecture: 'arm64', os: 'windows' },
  { name: 'armv5tel', architecture: 'arm', variant: 'v5', os: 'linux' },
  { name: 'armv5tejl', architecture: 'arm', variant: 'v5', os: 'linux' },
  { name: 'armv6l', architecture: 'arm', variant: 'v6', os: 'linux' },
  { name: 'armv7l', architecture: 'arm', variant: 'v7', os: 'linux' },
  { name: 'armv8l', architecture: 'arm', variant: 'v8', os: 'linux' },
  { name: 'arm', architecture: 'arm', os: 'windows' },
  { name: 'ppc64le', architecture: 'ppc64le', os: 'linux' },
  { name: 's390x', architecture: 's390x', os: 'linux' },
  { name: 'riscv64', architecture: 'riscv64', os: 'linux' },
  { name: 'loongarch64', architecture: 'loong64', os: 'linux' },
  { name: 'mips64', architecture: 'mips64le', os: 'linux' },
];

/** The two that any cluster may have. Few have a node of another. */
export const COMMON_ARCHITECTURES: readonly string[] = ['amd64', 'arm64'];

/** The names that only a few old kernels report. */
export const RARE_MACHINES: readonly Machine[] = [
  ...['i386', 'i486', 'i586'].map((name) => ({ name, architecture: '386' })),
  { name: 'armv5l', architecture: 'arm', variant: 'v5' },
];

const ALIASES = new Map<string, Cpu>([
  // mips64 is also the OCI name of the big-endian architecture, so it is no alias.
  ...[...MACHINES, ...RARE_MACHINES]
    .filter(({ name }) => name !== 'mips64')
    .map((machine): [string, Cpu] => [machine.name, machine]),
  ['x86-64', { architecture: 'amd64' }],
  ['armhf', { architecture: 'arm', variant: 'v7' }],
  ['armel', { architecture: 'arm', variant: 'v6' }],
]);

export const KNOWN_ARCHITECTURES: ReadonlySet<string> = new Set(
  (
    '386 amd64 amd64p32 arm armbe arm64 arm64be loong64 mips mipsle mips64 mips64le mips64p32 mips64p32le ' +
    'ppc ppc64 ppc64le riscv riscv64 s390 s390x sparc sparc64 wasm wasm32'
  ).split(' '),
);

const steps = (major: number, count: number): string[] =>
  Array.from({ length: count }, (_, minor) => (minor === 0 ? `v${major}` : `v${major}.${minor}`));

/** Oldest first. */
const VARIANTS = new Map<string, readonly string[]>([
  ['amd64', ['v1', 'v2', 'v3', 'v4']],
  ['arm', ['v5', 'v6', 'v7', 'v8']],
  ['arm64', [...steps(8, 10), ...steps(9, 8)]],
]);

/** What a platform with no variant means. */
const DEFAULT_VARIANTS = new Map([
  ['amd64', 'v1'],
  ['arm', 'v7'],
  ['arm64', 'v8'],
]);

/** Resolves aliases and spells the variant one way, but neither adds nor drops a default variant. */
export function readCpu(architectureName: string, variantName?: string): Cpu {
  const name = architectureName.toLowerCase();
  const alias = ALIASES.get(name);
  const architecture = alias?.architecture ?? name;
  const written = architecture === '386' ? '' : (variantName ?? '').toLowerCase();
  const spelled = VARIANTS.has(architecture) ? written.replace(/^(?=\d)/, 'v').replace(/\.0$/, '') : written;
  const variant = spelled === '' ? alias?.variant : spelled;
  return variant === undefined ? { architecture } : { architecture, variant };
}

export function defaultVariant(architecture: string): string | undefined {
  return DEFAULT_VARIANTS.get(architecture);
}

export function variantsOf(architecture: string): readonly string[] {
  return VARIANTS.get(architecture) ?? [];
}

/** The variants of the nodes that run code built for this CPU; `undefined` if all do. */
export function variantsRunning({ architecture, variant = defaultVariant(architecture) }: Cpu): string[] | undefined {
  if (variant === undefined) return undefined;
  const all = variantsOf(architecture);
  const position = all.indexOf(variant);
  if (position < 0) return [variant];
  if (position === 0) return undefined;
  // ARMv9.x has the features of ARMv8.(x+5), not those of every ARMv8.
  const minor = (name: string): number => Number(name.slice(3));
  const lacksFeatures = (platform: string): boolean =>
    variant.startsWith('v8.') && platform.startsWith('v9') && minor(platform) + 5 < minor(variant);
  return all.slice(position).filter((platform) => !lacksFeatures(platform));
}
