// The node labels that the kubelet sets: https://kubernetes.io/docs/reference/labels-annotations-taints/

export const OS_LABEL = 'kubernetes.io/os';
export const ARCHITECTURE_LABEL = 'kubernetes.io/arch';
export const HOSTNAME_LABEL = 'kubernetes.io/hostname';
export const BUILD_LABEL = 'node.kubernetes.io/windows-build';
export const PLATFORM_LABELS: readonly string[] = [OS_LABEL, ARCHITECTURE_LABEL, BUILD_LABEL];

/** Deprecated, but every kubelet still sets them to the same values. */
export const BETA_LABELS: ReadonlyMap<string, string> = new Map([
  ['beta.kubernetes.io/os', OS_LABEL],
  ['beta.kubernetes.io/arch', ARCHITECTURE_LABEL],
]);

// https://kubernetes.io/docs/concepts/overview/working-with-objects/labels/#syntax-and-character-set
const DNS_NAME = /^(?!.{254})[a-z0-9](?:[a-z0-9-]*[a-z0-9])?(?:\.[a-z0-9](?:[a-z0-9-]*[a-z0-9])?)*$/;
const NAME = /^[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?$/;

/** What most objects may be named, and what a label's prefix must be. */
export function isDnsName(text: string): boolean {
  return DNS_NAME.test(text);
}

export function isLabelName(text: unknown): boolean {
  const [name = '', prefix, ...more] = typeof text === 'string' ? text.split('/').reverse() : [];
  return NAME.test(name) && (prefix === undefined || isDnsName(prefix)) && more.length === 0;
}

export function isLabelValue(text: unknown): boolean {
  return text === '' || (typeof text === 'string' && NAME.test(text));
}

export function hasLabels(labels: Readonly<Record<string, string>>, wanted: Readonly<Record<string, string>>): boolean {
  return Object.entries(wanted).every(([key, value]) => labels[key] === value);
}
