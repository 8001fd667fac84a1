import { type Command, Option } from 'commander';
import { audit } from '../api/audit.js';
import { readOptions } from '../api/options.js';
import type { AuditItem, AuditReport } from '../audit/result.js';
import type { Warning } from '../errors.js';
import type { ClusterFile } from '../files/cluster-file.js';
import { groupBy } from '../util/data.js';
import { listSome } from '../util/text.js';
import { explainsStatus, formatAudit, isClean, titleOfItem } from './audit-text.js';
import { addClusterFlags, type ClusterFlags, clusterFrom, readNodes } from './cluster.js';
import { withConfig } from './config.js';
import { nonEmpty } from './flags.js';
import { checkOneStdin, MAX_LISTING_MIB, readInput } from './input.js';
import {
  addHostFlags,
  addKubernetesFlags,
  addWindowsFlags,
  type KubernetesFlags,
  type PlacementFlags,
  placementOptions,
} from './placement-flags.js';
import { addSourceFlags, type SourceFlags, withSources } from './sources.js';
import { type CommandContext, CommandError, inertText, type Terminal } from './terminal.js';
import { addVariableFlags, readVariables, type VariableFlags, withUnreadFile } from './variables.js';

interface AuditFlags extends ClusterFlags, PlacementFlags, KubernetesFlags, SourceFlags, VariableFlags {
  target?: string;
  fixes?: boolean;
}

const HELP = `
The exit code is 1 unless every workload is ok or skipped, and has no blocker.
It is also 1 if the cluster refuses a read.

Examples:
  image-placement audit --cluster kubernetes
  image-placement audit --cluster swarm --target linux/arm64
  image-placement audit --cluster swarm stack.yml
  image-placement audit --nodes nodes.json --target linux/arm64 manifests.yaml
  image-placement audit --fleet linux/amd64,linux/arm64 stack.yml`;

export function addAudit(program: Command, context: CommandContext): void {
  const command = program
    .command('audit')
    .description('say what can land on a wrong node, and what blocks a move to another platform')
    .argument(
      '[files...]',
      'listings, files that `place` takes, or - for standard input (default: all that --cluster runs)',
    )
    .option('--target <platform>', 'list what keeps each workload off this platform', nonEmpty)
    .addOption(new Option('--fixes', 'print JSON with each fixed spec, which may hold secrets').implies({ json: true }))
    .addHelpText('after', HELP)
    .action((paths: string[], flags: AuditFlags) => auditFiles(paths, flags, context));
  addVariableFlags(command);
  addClusterFlags(command);
  addHostFlags(command);
  addWindowsFlags(command);
  addKubernetesFlags(command);
  addSourceFlags(command);
}

async function auditFiles(paths: string[], given: AuditFlags, context: CommandContext): Promise<void> {
  const { terminal, signal, markFailed } = context;
  const flags = await withConfig(given, context);
  const cluster = clusterFrom(flags);
  const whole = paths.length === 0 ? cluster : undefined;
  if (paths.length === 0 && !cluster) throw new CommandError('Name a file, or pass --cluster.', 2);
  if (whole && given.namespace !== undefined)
    throw new CommandError('--namespace is for the objects of files. With no file, every namespace is audited.', 2);
  checkOneStdin(paths, flags.nodes, flags.runtimeClasses, flags.vars, flags.pullSecret);
  const options = await placementOptions(flags, context);
  const settings = { ...readOptions(options), signal, variables: await readVariables(flags, signal) };
  const { readClusterFile } = await import('../files/cluster-file.js');
  const files: ClusterFile[] = [];
  for (const path of paths) {
    const { bytes, filename } = await readInput(path, signal, { maxMiB: MAX_LISTING_MIB });
    const variables = await withUnreadFile(settings.variables, path, flags);
    files.push(await readClusterFile(bytes, { ...settings, variables, filename }));
  }
  if (flags.fixes && files.some(({ isTranslated }) => isTranslated)) {
    throw new CommandError('--fixes cannot write a stack file. Use `image-placement place` on that.', 2);
  }
  const specs = whole ?? files.flatMap(({ objects }) => objects);
  const own = { cluster, nodes: await readNodes(flags, settings), target: flags.target };
  const report = await withSources(flags, context, (sources) =>
    audit(specs, { ...options, ...own, sources, signal, onProgress: terminal.progress }),
  );

  const { items, warnings: refusals = [] } = report;
  terminal.warn([...refusals, ...files.flatMap(({ warnings }) => warnings), ...otherWarnings(items)]);
  if (items.length === 0 && !whole)
    terminal.warn([{ code: 'NOT_AUDITED', message: 'The input has no workload. Check the command that listed them.' }]);
  // What the cluster hid from us may be at risk.
  if (refusals.length > 0 || !items.every(isClean)) markFailed();
  if (flags.json) await printReport(report, flags.fixes ?? false, terminal);
  else await terminal.print(inertText(formatAudit(report, terminal.reword)));
}

/** Prints one item at a time. With thousands of nodes in each, the whole report may not fit in one string. */
async function printReport(
  { items, summary, warnings }: AuditReport,
  withSpecs: boolean,
  terminal: Terminal,
): Promise<void> {
  await terminal.print('{\n  "items": [');
  for (const [at, item] of items.entries()) {
    const shown = item.fix && !withSpecs ? { ...item, fix: { restarts: item.fix.restarts } } : item;
    await terminal.print(`${at > 0 ? ',' : ''}\n${terminal.toJson(shown)}`.replaceAll('\n', '\n    '));
  }
  // The other fields go on from the items, so their opening brace is dropped.
  await terminal.print(`\n  ],${terminal.toJson({ summary, warnings }).slice(1)}\n`);
}

/** The warnings that the table does not show. One that many workloads share is given once. */
function otherWarnings(items: readonly AuditItem[]): Warning[] {
  const all = items.flatMap((item) =>
    item.warnings.filter((warning) => !explainsStatus(warning, item)).map((warning) => ({ item, warning })),
  );
  return [...groupBy(all, ({ warning }) => warning.message).values()].flatMap((group) =>
    group.slice(0, 1).map(({ warning }) => {
      const subject = listSome(
        group.map(({ item }) => titleOfItem(item)),
        1,
      );
      return {
        ...warning,
        message: warning.code === 'OUTSIDE_FLEET' ? warning.message : `${subject}: ${warning.message}`,
      };
    }),
  );
}
