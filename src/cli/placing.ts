import type { Command } from 'commander';
import { type CallSettings, readOptions } from '../api/options.js';
import type { DeploymentFile } from '../files/deployment-file.js';
import { describePlatforms, type FileOutcome, type FileResult } from '../files/placing.js';
import { unique } from '../util/data.js';
import { printable } from '../util/text.js';
import type { Configured } from './config.js';
import { each, FAIL_ON_WARNING, isListed, nonEmpty, warningCodes } from './flags.js';
import { checkOneStdin, type Input, MAX_LISTING_MIB, readInput } from './input.js';
import {
  addKubernetesFlags,
  addPlacementFlags,
  type KubernetesFlags,
  type PlacementFlags,
  placementOptions,
} from './placement-flags.js';
import type { Report, ReportFlags } from './report.js';
import { addSourceFlags, type SourceFlags, withSources } from './sources.js';
import { type CommandContext, CommandError, count } from './terminal.js';
import { addVariableFlags, readVariables, type VariableFlags } from './variables.js';

// What `place`, `post-render` and `kustomize` share.

export interface PlacingFlags extends PlacementFlags, KubernetesFlags, SourceFlags, VariableFlags, ReportFlags {
  previous?: string[];
  failOnWarning?: string[];
  check?: boolean;
}

export function addPlacingFlags(command: Command): void {
  command
    .option('--previous <file>', 'what is deployed now, so that an outage changes nothing; repeatable', each(nonEmpty))
    .option(
      `${FAIL_ON_WARNING} [codes]`,
      'fail on any warning, or on those with these codes; repeatable',
      each(warningCodes),
    )
    .option('--report <file>', 'write the errors, warnings and changes to this file, as JSON', nonEmpty);
  addVariableFlags(command);
  addPlacementFlags(command);
  addKubernetesFlags(command);
  addSourceFlags(command);
}

export interface PlacedInput extends Input, FileOutcome {}

/** Reads deployment files, places them in one batch, and tells the report of each problem. */
export class Placing {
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
    const options = { ...(await placementOptions(flags, context)), signal, onProgress: terminal.progress };
    const settings = { ...readOptions(options), variables: await readVariables(flags, signal, { printsStack }) };
    const previous: unknown[][] = [];
    for (const path of flags.previous ?? []) {
      const { bytes, filename } = await readInput(path, signal, { maxMiB: MAX_LISTING_MIB });
      const { readPrevious } = await import('../files/previous.js');
      previous.push(await readPrevious(bytes, { ...settings, filename }));
    }
    return new Placing(flags, { ...settings, previous }, context, report);
  }

  async read({ bytes, filename }: Input): Promise<DeploymentFile> {
    const { DeploymentFile } = await import('../api/place-files.js');
    return DeploymentFile.readAll(bytes, { ...this.settings, filename });
  }

  add(input: Input, file: DeploymentFile): void {
    this.#read.push({ input, file });
  }

  /** Gives `undefined` if anything failed, in this or in an earlier step. */
  async placeAll(): Promise<PlacedInput[] | undefined> {
    const { flags, context, report } = this;
    const { placeFiles } = await import('../api/place-files.js');
    const files = this.#read.map(({ file }) => file);
    const outcomes = await withSources(flags, context, (sources) => placeFiles(files, { ...this.settings, sources }));
    const all = this.#read.map(({ input }, at) => ({ ...input, ...(outcomes[at] as FileOutcome) }));
    for (const { filename, placed, errors, changes } of all) {
      report.warn(placed.warnings, filename);
      for (const error of errors) report.fail(error, filename);
      if (flags.verbose) for (const result of placed.results) context.terminal.note(describeResult(filename, result));
      if (flags.report ?? flags.check ?? flags.json)
        for (const change of changes()) report.changes.push({ file: filename, ...change });
    }
    const fatal = report.warnings.filter((warning) => isListed(warning, flags.failOnWarning ?? []));
    if (fatal.length > 0) {
      const codes = unique(fatal.map(({ code }) => code)).join(', ');
      report.fail(new CommandError(`${FAIL_ON_WARNING} stops at ${count(fatal.length, 'warning')}: ${codes}.`));
    }
    return report.errors.length === 0 ? all : undefined;
  }
}

export function titleAt(filename: string, { line, kind, name }: Pick<FileResult, 'line' | 'kind' | 'name'>): string {
  return printable(`${filename}:${line}: ${kind} ${name ?? ''}`, 2000);
}

function describeResult(filename: string, result: FileResult): string {
  const decisions = result.images.map(({ image, decidedBy, source }) => `${image} from ${source ?? decidedBy}`);
  return `${titleAt(filename, result)}: ${printable(`${describePlatforms(result.platforms)} (${decisions.join(', ')})`, 2000)}`;
}

export function checkInputs(paths: readonly string[], flags: PlacingFlags): void {
  checkOneStdin(paths, flags.previous, flags.runtimeClasses, flags.vars, flags.pullSecret);
}
