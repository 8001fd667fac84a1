import { type Command, InvalidArgumentError, Option } from 'commander';
import { readOptions } from '../api/options.js';
import type { FilePlacementOptions } from '../api/place-file.js';
import type { ErrorCode } from '../errors.js';
import type { VerifyOption } from '../image/verify-option.js';
import type { Isolation } from '../image/windows.js';
import { runtimeClassesIn, type RuntimeClassLike } from '../schedulers/kubernetes/runtime-class.js';
import type { KubernetesOptions } from '../schedulers/kubernetes/settings.js';
import type { CustomResource, CustomResources } from '../schedulers/options.js';
import type { TolerationLike } from '../schedulers/result.js';
import { cached, listIn, uniqueBy } from '../util/data.js';
import { type Configured, withConfigured } from './config.js';
import { commaList, each, fallbackCodes, nonEmpty, pair, type Pair } from './flags.js';
import { readInput } from './input.js';
import { type VerifyFlags, verifyFrom } from './sources.js';
import type { CommandContext } from './terminal.js';

export interface PlacementFlags {
  platform?: string[];
  fleet?: string[];
  override?: Pair[];
  allow32bit?: boolean;
  existingPlatforms?: 'narrow' | 'replace';
  runtimeClasses?: string[];
  pin?: boolean;
  digestOnly?: boolean;
  repin?: boolean;
  unpin?: boolean;
  fallback?: 'unconstrained' | 'reject';
  fallbackOn?: ErrorCode[];
  fallbackPlatform?: string[];
  fallbackConstraint?: string[];
  fallbackNodeSelector?: Pair[];
  windowsBuildLabel?: string;
  windowsIsolation?: Isolation;
  windowsMinimumBuild?: string;
  windowsExtraHostBuild?: string[];
}

function choice(flags: string, help: string, ...choices: string[]): Option {
  return new Option(flags, help).choices(choices);
}

export function addPlacementFlags(command: Command): void {
  addHostFlags(command);
  addPinAndFallbackFlags(command);
  addWindowsFlags(command);
}

/** The flags that say where an image runs and where it is wanted. */
export function addHostFlags(command: Command): void {
  const override = each(pair("'example/app:*=linux/arm64,linux/arm/v7' or 'example/data=any'"));
  command
    .optionsGroup('Placement:')
    .option('--platform <platforms>', 'use only such nodes: linux, linux/arm64; repeatable', each(commaList))
    .option('--fleet <platforms>', 'all that the cluster has; writes only what they need; repeatable', each(commaList))
    .option('--override <glob=platforms>', "an image's true platforms, or `any`; repeatable", override)
    .option('--allow-32bit', 'let 32-bit images run on 64-bit nodes')
    .addOption(choice('--existing-platforms <mode>', "what a service's own Platforms do", 'narrow', 'replace'))
    .option('--runtime-classes <file>', 'RuntimeClass objects that the file lacks; repeatable', each(nonEmpty));
}

function addPinAndFallbackFlags(command: Command): void {
  const selector = each(pair('kubernetes.io/arch=amd64'));
  command
    .optionsGroup('Pinning:')
    .option('--pin', 'add the digest to each image')
    .option('--no-pin', 'add no digest, whatever the configuration says')
    .option('--digest-only', 'pin as repository@digest, without the tag')
    .option('--repin', 'move each existing digest to where its tag points now')
    .addOption(
      new Option('--unpin', 'drop each digest, for nodes that load their images').conflicts([
        'pin',
        'digestOnly',
        'repin',
      ]),
    )
    .optionsGroup('When an image cannot be looked up:')
    .option('--fallback-platform <platforms>', 'take it to have these platforms; repeatable', each(commaList))
    .option('--fallback-constraint <constraint>', 'add this Swarm constraint; repeatable', each(nonEmpty))
    .option('--fallback-node-selector <key=value>', 'require this Kubernetes node label; repeatable', selector)
    .addOption(
      choice('--fallback <mode>', 'allow any node, or always fail', 'unconstrained', 'reject').conflicts([
        'fallbackPlatform',
        'fallbackConstraint',
        'fallbackNodeSelector',
      ]),
    )
    .option(
      '--fallback-on <codes>',
      'also fall back on these errors, such as NOT_FOUND; repeatable',
      each(fallbackCodes),
    );
}

export function addWindowsFlags(command: Command): void {
  command
    .optionsGroup('Windows:')
    .option('--windows-build-label <label>', "the Swarm node label that holds a host's build", nonEmpty)
    .addOption(choice('--windows-isolation <mode>', 'where the file names none', 'process', 'hyperv'))
    .option('--windows-minimum-build <build>', 'use no older host: ltsc2022, 20348', nonEmpty)
    .option(
      '--windows-extra-host-build <builds>',
      'builds of yours that are not known here; repeatable',
      each(commaList),
    );
}

/** The placing options of the flags, with the configuration's for those that no flag sets. */
export async function placementOptions(
  flags: Configured<PlacementFlags & KubernetesFlags & VerifyFlags>,
  { terminal, signal }: CommandContext,
): Promise<FilePlacementOptions & VerifyOption> {
  const { placing } = flags.configured;
  const overrides = flags.override?.map(([glob, platforms]): [string, string[] | 'any'] => [
    glob,
    platforms === 'any' ? platforms : platforms.split(','),
  ]);
  const own: FilePlacementOptions = {
    ...kubernetesOptions(flags),
    platforms: flags.platform,
    fleet: flags.fleet,
    overrides: overrides && Object.fromEntries(uniqueBy(overrides, ([glob]) => glob)),
    allow32BitOn64Bit: flags.allow32bit,
    existingPlatforms: flags.existingPlatforms,
    runtimeClasses: [
      ...(await readRuntimeClasses(flags.runtimeClasses ?? [], signal)),
      ...(placing.runtimeClasses ?? []),
    ],
    pin: flags.unpin ? 'remove' : flags.digestOnly ? 'digest-only' : flags.pin,
    repin: flags.unpin ? false : flags.repin,
    fallback: fallbackFrom(flags),
    fallbackOn: flags.fallbackOn,
    windows: {
      buildLabel: flags.windowsBuildLabel,
      isolation: flags.windowsIsolation,
      minimumBuild: flags.windowsMinimumBuild,
      extraHostBuilds: flags.windowsExtraHostBuild,
    },
  };
  return { ...withConfigured(own, placing), verify: verifyFrom(flags, terminal) };
}

function fallbackFrom(flags: PlacementFlags): FilePlacementOptions['fallback'] {
  const { fallbackPlatform: platforms, fallbackConstraint: constraints, fallbackNodeSelector: labels } = flags;
  if (!platforms && !constraints && !labels) return flags.fallback;
  return { platforms, constraints, nodeSelector: labels && Object.fromEntries(labels) };
}

async function readRuntimeClasses(paths: string[], signal: AbortSignal): Promise<RuntimeClassLike[]> {
  const { readClusterFile } = await import('../files/cluster-file.js');
  const settings = readOptions({ signal });
  const classes: RuntimeClassLike[] = [];
  for (const path of paths) {
    const { bytes, filename } = await readInput(path, signal);
    classes.push(...runtimeClassesIn((await readClusterFile(bytes, { ...settings, filename })).objects));
  }
  return classes;
}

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
    .option('--custom-resources', "also include the known kinds that need a request, such as Knative's")
    .option('--no-custom-resources', 'leave out the known kinds, such as RayCluster and Prometheus')
    .option(
      '--custom-resource <group/Kind[=paths]>',
      'include one more kind; paths say where its pod templates are; repeatable',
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
      new Option('--tolerate', 'tolerate the usual taint of arm64 nodes, even in a pod that has a choice').conflicts(
        'toleration',
      ),
    )
    .addOption(
      new Option('--no-tolerate', 'add no toleration, even to a pod that needs arm64 or Windows').conflicts(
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

export function customResourcesFrom(flags: Configured<CustomResourceFlags>): CustomResources | undefined {
  const { customResources: all = flags.configured.placing.customResources, customResource: named } = flags;
  if (!named) return all;
  const kinds = new Map<string, boolean | CustomResource>(typeof all === 'boolean' ? [['*', all]] : []);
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

function kubernetesOptions(flags: Configured<KubernetesFlags>): KubernetesOptions {
  const own = new Map<string, TolerationLike[]>();
  for (const [platform, one] of flags.toleration ?? []) cached(own, platform, () => []).push(one);
  const tolerate = own.size > 0 ? Object.fromEntries(own) : flags.tolerate;
  return { customResources: customResourcesFrom(flags), tolerate, prefer: flags.prefer };
}
