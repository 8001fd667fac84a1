import { writeFile } from 'node:fs';
import { open, stat } from 'node:fs/promises';
import { promisify } from 'node:util';
import type { FieldPath, Warning } from '../errors.js';
import type { Change, FileResult } from '../files/placing.js';
import { splitLocation } from '../files/yaml/source-text.js';
import { fieldOf, groupBy } from '../util/data.js';
import { parseJsonFile } from '../util/saved-text.js';
import { printable } from '../util/text.js';
import { displayName, fileError, readInput } from './input.js';
import { type CommandContext, CommandError, exitCodeFor, problemsIn, type Terminal } from './terminal.js';

const STREAMS = new Map([
  ['/dev/stdout', 1],
  ['/dev/stderr', 2],
]);

const NO_SUCH_NODES = ' If you have no such nodes, --cluster or --fleet ends this warning.';
/** The warnings that come from not knowing the cluster. */
const ENDED_BY_NODES: Readonly<Record<string, string>> = {
  INEXACT_PLACEMENT: NO_SUCH_NODES,
  STACK_DEPLOY_NARROWS: NO_SUCH_NODES,
  WINDOWS_BUILD_UNENFORCED: NO_SUCH_NODES,
  UNKNOWN_RUNTIME_CLASS: ' With --cluster, they are read from the cluster.',
};

/** An error or a warning. Its message starts with the file and line, if it has them. */
export interface Problem {
  file?: string | undefined;
  line?: number | undefined;
  code?: string | undefined;
  message: string;
  image?: string | undefined;
  path?: FieldPath | undefined;
}

export interface PassedOver {
  file: string;
  reason: string;
}

/** All that one run has to say about its files. It holds no spec, so it holds no secret. */
export class Report {
  readonly errors: Problem[] = [];
  readonly warnings: Problem[] = [];
  readonly changes: (Change & { file: string })[] = [];
  readonly results: (Pick<FileResult, 'line' | 'kind' | 'name' | 'restarts'> & { file: string })[] = [];
  readonly passedOver: PassedOver[] = [];
  readonly #terminal: Terminal;
  readonly #hiddenFile: string | undefined;

  /** Standard error leaves out the name and lines of `hiddenFile`, a stream that the user never sees. */
  constructor(terminal: Terminal, hiddenFile: string | undefined) {
    this.#terminal = terminal;
    this.#hiddenFile = hiddenFile;
  }

  warn(warnings: readonly Warning[], file?: string): void {
    for (const warning of warnings) this.warnings.push(this.#show('warning', warning, file));
  }

  /** The report lists each warning. Standard error shows one that several workloads share once, unless it `isVerbose`. */
  warnOfShared(
    warnings: readonly { warning: Warning; file: string }[],
    { isVerbose, knowsNodes }: { isVerbose: boolean | undefined; knowsNodes: boolean },
  ): void {
    const problems = warnings.map(({ warning, file }) => located(warning, file));
    for (const problem of problems) this.warnings.push(problem);
    for (const group of isVerbose ? problems.map((one) => [one]) : sharedGroups(problems)) {
      const [first] = group as [Problem];
      const [{ text }, { length }] = [splitProblem(first), group];
      const hint = knowsNodes ? '' : (ENDED_BY_NODES[first.code ?? ''] ?? '');
      const subject = first.message.slice(0, -`: ${text}`.length);
      const message = length > 1 ? `${subject} and ${length - 1} more: ${text}${hint}` : first.message;
      this.#show('warning', { ...first, message }, first.file);
    }
  }

  fail(error: unknown, file?: string): void {
    for (const problem of problemsIn(error)) this.errors.push(this.#show('error', problem, file));
  }

  #show(level: 'warning' | 'error', problem: Problem, file: string | undefined): Problem {
    this.#terminal.report(level, splitLocation(problem.message, this.#hiddenFile).text, problem.code);
    return located(problem, file);
  }
}

function located(problem: Problem, file: string | undefined): Problem {
  return { file, line: splitLocation(problem.message, file).line, ...problem };
}

export function titleAt(
  filename: string,
  { line, kind, name }: { line: number; kind: string; name?: string | undefined },
): string {
  return printable(`${filename}:${line}: ${kind} ${name ?? ''}`, 2000);
}

/** Takes the location off a message, and the kind and name of the workload that it is about, if any. */
export function splitProblem({ message, file }: Problem): { title: string | undefined; text: string } {
  const { line, text: rest } = splitLocation(message, file);
  const [, title, text = rest] = (line !== undefined && /^(\w+(?: \S+)?): (.*)/s.exec(rest)) || [];
  return { title, text };
}

/** Groups the problems that say the same of several workloads. */
export function sharedGroups(problems: readonly Problem[]): Problem[][] {
  const keyOf = (problem: Problem): string => {
    const { title, text } = splitProblem(problem);
    return `${problem.code} ${title ? text : problem.message}`;
  };
  return [...groupBy(problems, keyOf).values()];
}

export interface ReportFlags {
  report?: string;
}

/** Runs a command's work, and reports every failure of it, also in the file of `--report`. */
export async function withReport(
  { report: path }: ReportFlags,
  { terminal, signal, markFailed }: CommandContext,
  work: (report: Report) => Promise<void>,
  hiddenFile?: string,
): Promise<Report> {
  const report = new Report(terminal, hiddenFile);
  const cannotWrite = (error: unknown): Promise<never> =>
    Promise.reject(fileError('write', displayName(path ?? ''), error));
  // It is opened first, so that a wrong path stops the run before any file is replaced.
  const write = path === undefined ? undefined : await openReport(path, signal, cannotWrite);
  try {
    await work(report);
  } catch (error) {
    signal.throwIfAborted();
    report.fail(error);
    markFailed(exitCodeFor(error));
  }
  if (report.errors.length > 0) markFailed();
  await write?.(`${terminal.toJson(report)}\n`).catch(cannotWrite);
  return report;
}

/** The file is written in place, since it may be a device such as /dev/tty. Only an earlier report is overwritten. */
async function openReport(
  path: string,
  signal: AbortSignal,
  cannotWrite: (error: unknown) => Promise<never>,
): Promise<(text: string) => Promise<void>> {
  if (path === '-') throw new CommandError('--report needs a file, not standard output.', 2);
  const existing = await stat(path).catch(() => undefined);
  const descriptor = Number(STREAMS.get(path) ?? /^\/dev\/fd\/(\d+)$/.exec(path)?.[1]);
  // If such a stream goes to a log, opening it again would cut the log.
  if (descriptor > 0 && existing?.isFile()) return (text) => promisify(writeFile)(descriptor, text);
  const hasContent = existing?.isFile() === true && existing.size > 0;
  if (hasContent && !fieldOf(parseJsonFile((await readInput(path, signal)).bytes), 'passedOver')) {
    throw new CommandError(`--report needs a file of its own, and ${displayName(path)} holds something else.`, 2);
  }
  const file = await open(path, 'w').catch(cannotWrite);
  return (text) => file.writeFile(text).finally(() => file.close());
}
