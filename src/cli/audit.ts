import { type Command, Option } from 'commander';
import { readAuditOptions } from '../api/audit.js';
import { withNodes } from '../api/options.js';
import { summarizeAudit, toItem } from '../audit/result.js';
import type { Warning } from '../errors.js';
import { groupBy, unique } from '../util/data.js';
import { listSome } from '../util/text.js';
import {
  cleanSections,
  explainsStatus,
  isClean,
  type Item,
  labelOf,
  problemSections,
  titleOf,
} from './audit-causes.js';
import { formatText } from './audit-text.js';
import { formatCheck } from './changes.js';
import { addClusterFlags, type ClusterFlags, clusterFrom, readNodes } from './cluster.js';
import { withConfig } from './config.js';
import { nonEmpty } from './flags.js';
import { type Annotation, type Format, formatAnnotations, formatMarkdown, formatOption } from './formats.js';
import { checkOneStdin } from './input.js';
import {
  addHostFlags,
  addKubernetesFlags,
  addWindowsFlags,
  type KubernetesFlags,
  type PlacementFlags,
  placementOptions,
} from './placement-flags.js';
import { type Report, withReport } from './report.js';
import { addSourceFlags, type SourceFlags, withSources } from './sources.js';
import { type CommandContext, CommandError, type Terminal } from './terminal.js';
import { addVariableFlags, readVariables, type VariableFlags } from './variables.js';

interface AuditFlags extends ClusterFlags, PlacementFlags, KubernetesFlags, SourceFlags, VariableFlags {
  target?: string;
  findUpdates?: boolean;
  all?: boolean;
  fixes?: boolean;
  patches?: boolean;
  format?: Format;
}

const HELP = `
The exit code is 1 unless every workload is ok or skipped, and has no blocker.
It is also 1 if the cluster refuses a read, or the files have no workload.

Examples:
  image-placement audit --cluster kubernetes
  image-placement audit --cluster swarm --target linux/arm64 --find-updates
  image-placement audit --cluster swarm stack.yml
  image-placement audit --nodes nodes.json --target linux/arm64 manifests.yaml
  image-placement audit --fleet linux/amd64,linux/arm64 --format github deploy/`;

export function addAudit(program: Command, context: CommandContext): void {
  const command = program
    .command('audit')
    .description('say what can land on a wrong node, and what blocks a move to another platform')
    .argument(
      '[paths...]',
      'listings, files and folders that `place` takes, or - for standard input (default: all that --cluster runs)',
    )
    .optionsGroup('Moving to a platform:')
    .option('--target <platform>', 'list what keeps each workload off this platform', nonEmpty)
    .option('--find-updates', 'look for the nearest newer tag of each image that blocks it')
    .optionsGroup('Output:')
    .option('--all', 'also list the workloads that have no problem')
    .addOption(formatOption().conflicts('fixes'))
    .addOption(
      new Option('--patches', 'print the fixes as patches for Kustomize, Flux or Argo CD').conflicts(['json', 'fixes']),
    )
    .addOption(new Option('--fixes', 'print JSON with each fixed spec, which may hold secrets').implies({ json: true }))
    .addHelpText('after', HELP)
    .action((paths: string[], flags: AuditFlags) => auditPaths(paths, flags, context));
  addVariableFlags(command);
  addClusterFlags(command);
  addHostFlags(command);
  addWindowsFlags(command);
  addKubernetesFlags(command);
  addSourceFlags(command);
}

async function auditPaths(paths: string[], flags: AuditFlags, context: CommandContext): Promise<void> {
  const { terminal } = context;
  const report = await withReport({}, context, (own) => audit(paths, flags, own, context));
  if (flags.format && report.errors.length > 0)
    await terminal.print(formatCheck(report, flags.format, terminal.reword));
}

async function audit(paths: string[], given: AuditFlags, report: Report, context: CommandContext): Promise<void> {
  const { terminal, signal, markFailed } = context;
  const flags = await withConfig(given, context);
  const cluster = clusterFrom(flags);
  const whole = paths.length === 0 ? cluster : undefined;
  if (paths.length === 0 && !cluster) throw new CommandError('Name a file, or pass --cluster.', 2);
  if (whole && given.namespace !== undefined)
    throw new CommandError('--namespace is for the objects of files. With no file, every namespace is audited.', 2);
  checkOneStdin(paths, flags.nodes, flags.runtimeClasses, flags.vars, flags.pullSecret);
  const { target, findUpdates } = flags;
  const options = { ...(await placementOptions(flags, context)), target, findUpdates, cluster, signal };
  const read = { ...readAuditOptions({ ...options, onProgress: terminal.progress }), signal };
  const settings = { ...read, variables: await readVariables(flags, signal) };
  const [{ readAuditedFiles }, { runAudit }] = await Promise.all([
    import('./audit-files.js'),
    import('../api/run-audit.js'),
  ]);
  const { objects, isTranslated } = await readAuditedFiles(paths, flags, { settings, report, context });
  if (report.errors.length > 0) return;
  if ((flags.fixes ?? flags.patches) && isTranslated)
    throw new CommandError(
      `--${flags.fixes ? 'fixes' : 'patches'} cannot write a stack file. Use \`image-placement place\` on that.`,
      2,
    );
  const withTheNodes = { ...settings, ...withNodes(settings, await readNodes(flags, settings)) };
  const {
    items: audited,
    warnings: refusals,
    fleetToPass,
  } = await withSources(flags, context, (sources) =>
    runAudit(whole ?? objects.map(({ object }) => object), { ...withTheNodes, sources }),
  );

  const items = audited.map((item): Item => ({ ...item, file: objects[item.at]?.file, line: objects[item.at]?.line }));
  report.warn([...(refusals ?? []), ...otherWarnings(items, flags.patches ?? false)]);
  const isEmpty = items.length === 0 && !whole;
  if (isEmpty)
    report.warn([{ code: 'NOT_AUDITED', message: 'The input has no workload. Check the command that listed them.' }]);
  // What the cluster hid from us may be at risk.
  if (isEmpty || refusals?.length || !items.every(isClean)) markFailed();
  const summary = summarizeAudit(items, settings.target);
  if (flags.json) await printReport(items, { summary, warnings: refusals }, flags.fixes ?? false, terminal);
  else await terminal.print(await formatAudit({ items, summary, fleetToPass }, flags, { terminal, report }));
}

async function formatAudit(
  { items, summary, fleetToPass }: { items: readonly Item[]; summary: string; fleetToPass: string[] | undefined },
  { patches, format, all }: AuditFlags,
  { terminal, report }: { terminal: Terminal; report: Report },
): Promise<string> {
  if (patches) {
    const { formatPatches } = await import('./patches.js');
    terminal.note(summary);
    return formatPatches(
      items.map((item) => ({ title: titleOf(item), object: item.spec, placed: item.fix?.spec, manager: item.manager })),
    );
  }
  const warnings = format ? report.warnings.map(({ message }) => terminal.reword(message)) : [];
  if (format === 'github') {
    const ofWarnings = warnings.map((message): Annotation => ({ level: 'warning', title: 'image-placement', message }));
    return formatAnnotations(
      [...items.flatMap((item) => annotationsOf(item, fleetToPass, terminal.reword)), ...ofWarnings],
      summary,
    );
  }
  const sections = [
    ...problemSections(items, fleetToPass).map((section) => ({ ...section, text: terminal.reword(section.text) })),
    ...warnings.map((text) => ({ text: `Warning: ${text}`, rows: [] })),
    ...(all ? cleanSections(items) : []),
  ];
  return format ? formatMarkdown(summary, sections) : formatText(summary, sections, terminal.paint);
}

function annotationsOf(item: Item, fleetToPass: string[] | undefined, reword: Terminal['reword']): Annotation[] {
  const message = unique(problemSections([item], fleetToPass).map(({ text }) => reword(text))).join('\n');
  const { file, line } = item;
  return message
    ? [{ level: isClean(item) ? 'warning' : 'error', title: `${titleOf(item)}: ${labelOf(item)}`, message, file, line }]
    : [];
}

/** Prints one item at a time. With thousands of nodes in each, the whole report may not fit in one string. */
async function printReport(
  items: readonly Item[],
  rest: object,
  withSpecs: boolean,
  terminal: Terminal,
): Promise<void> {
  await terminal.print('{\n  "items": [');
  for (const [at, audited] of items.entries()) {
    const item = { file: audited.file, line: audited.line, ...toItem(audited) };
    const shown = item.fix && !withSpecs ? { ...item, fix: { restarts: item.fix.restarts } } : item;
    await terminal.print(`${at > 0 ? ',' : ''}\n${terminal.toJson(shown)}`.replaceAll('\n', '\n    '));
  }
  // The other fields go on from the items, so their opening brace is dropped.
  await terminal.print(`\n  ],${terminal.toJson(rest).slice(1)}\n`);
}

/** The warnings that the table does not show, or all if there is none. One that many workloads share is given once. */
function otherWarnings(items: readonly Item[], hasNoTable: boolean): Warning[] {
  const all = items.flatMap((item) =>
    item.warnings
      .filter((warning) => hasNoTable || !explainsStatus(warning, item))
      .map((warning) => ({ item, warning })),
  );
  return [...groupBy(all, ({ warning }) => warning.message).values()].flatMap((group) =>
    group.slice(0, 1).map(({ warning }) => {
      const subject = listSome(
        group.map(({ item }) => titleOf(item)),
        1,
      );
      return {
        ...warning,
        message: warning.code === 'OUTSIDE_FLEET' ? warning.message : `${subject}: ${warning.message}`,
      };
    }),
  );
}
