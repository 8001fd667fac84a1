import { type Command, InvalidArgumentError, Option } from 'commander';
import type { KubernetesOptions } from '../schedulers/kubernetes/settings.js';
import type { CustomResource, CustomResources } from '../schedulers/options.js';
import type { TolerationLike } from '../schedulers/result.js';
import { cached, listIn } from '../util/data.js';
import { commaList, each, nonEmpty } from './flag-values.js';

export interface CustomResourceFlags {
  customResources?: boolean;
  customResource?: string[];
}

export interface KubernetesFlags extends CustomResourceFlags {
  tolerate?: boolean;
  toleration?: [platform: string, toleration: TolerationLike][];
  prefer?: string[];
}

export function addCustomResourceFlags(command: Command): void {
  command
    .optionsGroup('Kubernetes:')
    .option('--custom-resources', 'include every known custom resource, such as RayCluster and Prometheus')
    .option(
      '--custom-resource <group/Kind[=paths]>',
      'include one kind; paths say where its pod templates are; repeatable',
      each(nonEmpty),
    );
}

export function addKubernetesFlags(command: Command): void {
  addCustomResourceFlags(command);
  addSteeringFlags(command);
}

export function addSteeringFlags(command: Command): void {
  command
    .addOption(
      new Option('--tolerate', 'tolerate the usual taints of the arm64 and Windows nodes that fit').conflicts(
        'toleration',
      ),
    )
    .option(
      '--toleration <platform=taint>',
      'tolerate this taint in pods that fit the platform; repeatable',
      each(toleration),
    )
    .option('--prefer <architectures>', 'prefer these where a pod has a choice, best first', each(commaList));
}

/** The taint is written as `kubectl taint` takes it. */
function toleration(text: string): NonNullable<KubernetesFlags['toleration']> {
  const [, platform, key, value, effect] = /^([^=]+)=([^=:]+)(?:=([^=:]*))?(?::(\w+))?$/.exec(text) ?? [];
  if (!platform) throw new InvalidArgumentError('Write it like arm64=pool=arm:NoSchedule.');
  return [[platform, { key, operator: value === undefined ? 'Exists' : 'Equal', value, effect }]];
}

export function customResourcesFrom({
  customResources: all,
  customResource: named,
}: CustomResourceFlags): CustomResources | undefined {
  if (!named) return all;
  const kinds = new Map<string, true | CustomResource>(all ? [['*', true]] : []);
  for (const text of named) {
    const [kind = '', paths] = text.split(/=(.*)/s);
    const earlier = listIn(kinds.get(kind), ['templates']) as string[];
    kinds.set(
      kind,
      paths === undefined ? true : { templates: [...earlier, ...paths.split(',').map((path) => path.trim())] },
    );
  }
  return Object.fromEntries(kinds);
}

export function kubernetesOptions(flags: KubernetesFlags): KubernetesOptions {
  const own = new Map<string, TolerationLike[]>();
  for (const [platform, one] of flags.toleration ?? []) cached(own, platform, () => []).push(one);
  const tolerate = own.size > 0 ? Object.fromEntries(own) : flags.tolerate;
  return { customResources: customResourcesFrom(flags), tolerate, prefer: flags.prefer };
}
