import { type Command, Option } from 'commander';
import type { FilePlacementOptions } from '../files/options.js';
import type { VerifyOption } from '../image/verify-option.js';
import type { Isolation } from '../image/windows.js';
import { runtimeClassesIn, type RuntimeClassLike } from '../schedulers/kubernetes/runtime-class.js';
import { uniqueBy } from '../util/data.js';
import { type Configured, withConfigured } from './config/config.js';
import { commaList, each, nonEmpty, pair, type Pair } from './flag-values.js';
import { readInput } from './input.js';
import { type KubernetesFlags, kubernetesOptions } from './kubernetes-flags.js';
import type { CommandContext } from './terminal.js';
import { type VerifyFlags, verifyFrom } from './verify-flags.js';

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
    .optionsGroup('When no source knows an image:')
    .option('--fallback-platform <platforms>', 'take it to have these platforms; repeatable', each(commaList))
    .option('--fallback-constraint <constraint>', 'add this Swarm constraint; repeatable', each(nonEmpty))
    .option('--fallback-node-selector <key=value>', 'require this Kubernetes node label; repeatable', selector)
    .addOption(
      choice('--fallback <mode>', 'allow any node, or always fail', 'unconstrained', 'reject').conflicts([
        'fallbackPlatform',
        'fallbackConstraint',
        'fallbackNodeSelector',
      ]),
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
  const options = { variables: { inStacks: {}, elsewhere: {} }, overrides: undefined, signal };
  const classes: RuntimeClassLike[] = [];
  for (const path of paths) {
    const { bytes, filename } = await readInput(path, signal);
    classes.push(...runtimeClassesIn((await readClusterFile(bytes, { ...options, filename })).objects));
  }
  return classes;
}
