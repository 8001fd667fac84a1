import { placeServiceSync } from 'image-placement';
import { always, frozen, type Given } from './answers.js';

export const RECORD = 'image-placement.record';

export function service(image = 'app:1', placement?: object, fields: object = {}, container: object = {}): any {
  const TaskTemplate = { ContainerSpec: { Image: image, ...container }, ...(placement && { Placement: placement }) };
  return { Name: 'app', TaskTemplate, ...fields };
}

export const GLOBAL = { Mode: { Global: {} } };

/** Places a frozen spec, with the same answer for every name. */
export const place = (spec: any, given: Given, options: any = {}) =>
  placeServiceSync<any>(frozen(spec), { images: always(given), ...frozen(options) });

export const imageOf = (spec: any): string => spec.TaskTemplate.ContainerSpec.Image;
export const constraintsOf = (spec: any): string[] => spec.TaskTemplate.Placement?.Constraints ?? [];
export const swarmPlatforms = (spec: any): string[] =>
  spec.TaskTemplate.Placement?.Platforms?.map(({ OS, Architecture }: any) => `${OS}/${Architecture}`) ?? [];

export function edit(spec: any, change: (task: any, spec: any) => unknown): any {
  const copy = structuredClone(spec);
  change(copy.TaskTemplate, copy);
  return copy;
}

export function swarmNode(name: string, OS: string, Architecture: string, Labels: object = {}): any {
  return {
    ID: `id-${name}`,
    Spec: { Availability: 'active', Role: 'worker', Labels },
    Description: { Hostname: name, Platform: { OS, Architecture }, Engine: { Labels: {} } },
    Status: { State: 'ready', Addr: '10.0.0.5' },
  };
}

export const LINUX_MACHINES = ['x86_64', 'i686', 'aarch64', 'armv6l', 'armv7l', 'armv8l', 's390x'];
/** 27000 is newer than any release that the SDK knows. */
export const BUILDS = [14393, 16299, 17763, 20348, 26100, 27000];

export const SWARM_NODES = [
  ...LINUX_MACHINES.map((machine) => swarmNode(machine, 'linux', machine)),
  ...BUILDS.map((build) =>
    swarmNode(String(build), 'windows', 'x86_64', { 'windows-build': `10.0.${build}`, 'windows-build.known': 'true' }),
  ),
  swarmNode('unlabelled', 'windows', 'x86_64'),
];

/**
 * The nodes that Swarm gives a task, by its documented rules and with none of the SDK's code. A global service's
 * nodes are picked by constraints alone.
 */
export function admitted(spec: any, nodes = SWARM_NODES): string[] {
  const alias = (name: string) => ({ x86_64: 'amd64', aarch64: 'arm64' })[name] ?? name;
  const platforms = spec.Mode?.Global || spec.Mode?.GlobalJob ? [] : (spec.TaskTemplate.Placement?.Platforms ?? []);
  const fits = ({ Spec, Description: { Platform } }: any) => {
    const meets = (constraint: string) => {
      const [key, operator, value] = constraint.split(/(==|!=)/).map((part) => part.trim());
      const known: any = { 'node.platform.os': Platform.OS, 'node.platform.arch': Platform.Architecture };
      const actual = key.startsWith('node.labels.') ? (Spec.Labels[key.slice(12)] ?? '') : known[key];
      return actual !== undefined && (actual === value) === (operator === '==');
    };
    const isPlatform = ({ OS, Architecture }: any) =>
      (!OS || OS === Platform.OS) && (!Architecture || alias(Architecture) === alias(Platform.Architecture));
    return constraintsOf(spec).every(meets) && (platforms.length === 0 || platforms.some(isPlatform));
  };
  return nodes.filter(fits).map((node) => node.Description.Hostname);
}
