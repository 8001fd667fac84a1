import type { Command } from 'commander';
import { type CallSettings, readOptions, withNodes } from '../api/options.js';
import type { DeploymentFile } from '../files/deployment-file.js';
import { describePlatforms, type FileOutcome, type FileResult } from '../files/placing.js';
import { STACK_LABEL } from '../schedulers/swarm/stack-file.js';
import { textIn, unique } from '../util/data.js';
import { count, printable } from '../util/text.js';
import { addClusterFlags, type ClusterFlags, clusterFrom, readNodes } from './cluster.js';
import type { Configured } from './config.js';
import { FAIL_ON_WARNING } from './flag-names.js';
import { each, isListed, nonEmpty, warningCodes } from './flags.js';
import { checkOneStdin, type Input, readListings } from './input.js';
import type { Kustomizations } from './kustomization.js';
import { outageError } from './outage.js';
import type { Patchable } from './patches.js';
import {
  addKubernetesFlags,
  addPlacementFlags,
  type KubernetesFlags,
  type PlacementFlags,
  placementOptions,
} from './placement-flags.js';
import { readDeploymentFile } from './read-paths.js';
import { type Report, type ReportFlags, titleAt } from './report.js';
import { addSourceFlags, type SourceFlags, withSources } from './sources.js';
import { type CommandContext, CommandError } from './terminal.js';
import { addVariableFlags, readVariables, type VariableFlags } from './variables.js';

// What `place`, `post-render` and `kustomize` share.

export interface PlacingFlags
  extends ClusterFlags, PlacementFlags, KubernetesFlags, SourceFlags, VariableFlags, ReportFlags {
  previous?: string[];
  failOnWarning?: string[];
  check?: boolean;
  write?: boolean;
  patches?: boolean;
}

export function addPlacingFlags(command: Command): void {
  command
    .optionsGroup('Problems:')
    .option(
      `${FAIL_ON_WARNING} [codes]`,
      'fail on any warning, or on those with these codes; repeatable',
      each(warningCodes),
    )
    .option('--report <file>', 'write the errors, warnings and changes to this file, as JSON', nonEmpty);
  addVariableFlags(command);
  addClusterFlags(command);
  command
    .option('--stack <name>', 'the stack that a stack file is deployed as', nonEmpty)
    .option('--previous <file>', 'what is deployed now, so that an outage changes nothing; repeatable', each(nonEmpty));
  addPlacementFlags(command);
  addKubernetesFlags(command);
  addSourceFlags(command);
}

export interface PlacedInput extends Input, FileOutcome {}

interface PlaceAllOptions {
  /** The result is kept in files, or compared with them. It is not deployed now. */
  stores?: boolean;
  kustomizations?: Kustomizations | undefined;
}

/** Reads deployment files, places them in one batch, and tells the report of each problem. */
export class Placing {
  /** Set by `placeAll`, with --patches. */
  patchables: Patchable[] = [];
  readonly #read: { input: Input; file: DeploymentFile }[] = [];

  private constructor(
    private readonly flags: Configured<PlacingFlags>,
    private readonly settings: CallSettings,
    private readonly context: CommandContext,
    private readonly report: Report,
  ) {}

  static async start(
    flags: Configured<PlacingFlags>,
    context: CommandContext,
    report: Report,
    { printsStack = false } = {},
  ): Promise<Placing> {
    const { terminal, signal } = context;
    const cluster = clusterFrom(flags);
    const options = { ...(await placementOptions(flags, context)), cluster, signal, onProgress: terminal.progress };
    const given = { ...readOptions(options), signal, variables: await readVariables(flags, signal, { printsStack }) };
    const settings = withNodes(given, await readNodes(flags, given));
    const previous = flags.previous
      ? await readPreviousFiles(flags.previous, given)
      : await servicesOfStack(flags.stack, given, report);
    return new Placing(flags, { ...settings, previous }, context, report);
  }

  read(input: Input): Promise<DeploymentFile> {
    return readDeploymentFile(input, this.settings, this.flags);
  }

  add(input: Input, file: DeploymentFile): void {
    this.#read.push({ input, file });
  }

  /** Gives `undefined` if anything failed, in this or in an earlier step. */
  async placeAll({ stores = false, kustomizations }: PlaceAllOptions = {}): Promise<PlacedInput[] | undefined> {
    const { flags, settings, context, report } = this;
    const [{ placeFiles }, { Overlays }] = await Promise.all([
      import('../api/place-files.js'),
      import('./overlays.js'),
    ]);
    const overlays = await Overlays.find(this.#read, kustomizations, settings, report, flags.patches);
    const files = [...this.#read.map(({ file }) => file), ...overlays.variants];
    const outcomes = await withSources(flags, context, (sources) => placeFiles(files, { ...settings, sources }));
    const outcomeOf = new Map(files.map((file, at) => [file, outcomes[at] as FileOutcome]));
    const all = this.#read.map(({ input }, at) => ({ ...input, ...(outcomes[at] as FileOutcome) }));
    const warnings = all.flatMap(({ filename: file, placed }) => placed.warnings.map((warning) => ({ warning, file })));
    report.warnOfShared(warnings, {
      isVerbose: flags.verbose,
      knowsNodes: Boolean(settings.cluster ?? settings.nodes ?? settings.fleet),
    });
    for (const { filename, placed, errors, changes } of all) {
      for (const error of errors) report.fail(error, filename);
      if (flags.verbose) for (const result of placed.results) context.terminal.note(describeResult(filename, result));
      for (const { line, kind, name, restarts } of placed.results)
        report.results.push({
          file: filename,
          line,
          kind,
          ...(name && { name }),
          ...(restarts !== undefined && { restarts }),
        });
      if (flags.report ?? flags.check ?? flags.write ?? flags.json)
        for (const change of changes()) report.changes.push({ file: filename, ...change });
    }
    // Placements that are guesses cannot be compared.
    const outage = stores && !flags.offline ? outageError(outcomes, settings) : undefined;
    if (outage) report.fail(outage);
    else if (flags.patches) this.patchables = overlays.patchables(outcomeOf);
    else overlays.check(outcomeOf);
    const fatal = report.warnings.filter((warning) => isListed(warning, flags.failOnWarning ?? []));
    if (fatal.length > 0) {
      const codes = unique(fatal.map(({ code }) => code)).join(', ');
      report.fail(new CommandError(`${FAIL_ON_WARNING} stops at ${count(fatal.length, 'warning')}: ${codes}.`));
    }
    return report.errors.length === 0 ? all : undefined;
  }
}

async function readPreviousFiles(
  paths: readonly string[],
  settings: CallSettings & { signal: AbortSignal },
): Promise<unknown[][]> {
  const { readPrevious } = await import('../files/previous.js');
  return readListings(paths, settings.signal, ({ bytes, filename }) => readPrevious(bytes, { ...settings, filename }));
}

/** A stack file does not name its stack, and another stack may have services of the same names. */
async function servicesOfStack(
  stack: string | undefined,
  { cluster, signal }: CallSettings,
  report: Report,
): Promise<unknown[] | undefined> {
  if (stack === undefined || cluster?.scheduler !== 'swarm') return undefined;
  const session = await cluster.open(signal);
  const services = await session.workloads(false);
  report.warn(session.warnings());
  return services.filter((service) => textIn(service, ['Spec', 'Labels', STACK_LABEL]) === stack);
}

function describeResult(filename: string, result: FileResult): string {
  const decisions = result.images.map(({ image, decidedBy, source }) => `${image} from ${source ?? decidedBy}`);
  return `${titleAt(filename, result)}: ${printable(`${describePlatforms(result.platforms)} (${decisions.join(', ')})`, 2000)}`;
}

export function checkInputs(paths: readonly string[], flags: PlacingFlags): void {
  checkOneStdin(paths, flags.previous, flags.nodes, flags.runtimeClasses, flags.vars, flags.pullSecret);
}
