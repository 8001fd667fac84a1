import { type Command, Option } from 'commander';
import { audit } from '../api/audit.js';
import { readOptions } from '../api/options.js';
import type { AuditItem, AuditReport } from '../audit/result.js';
import type { Warning } from '../errors.js';
import type { ClusterFile } from '../files/cluster-file.js';
import { groupBy } from '../util/data.js';
import { listSome } from '../util/text.js';
import { explainsStatus, formatAudit, isClean, titleOfItem } from './audit-text.js';
import { withConfig } from './config.js';
import { each, nonEmpty } from './flags.js';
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
import { addVariableFlags, readVariables, type VariableFlags } from './variables.js';

interface AuditFlags extends PlacementFlags, KubernetesFlags, SourceFlags, VariableFlags {
  nodes?: string[];
  target?: string;
  fixes?: boolean;
}

const HELP = `
The exit code is 1 unless every workload is ok or skipped, and has no blocker.

Examples:
  kubectl get nodes,deploy,rs,sts,ds,cronjob,job,pod -A -o json | image-placement audit -
  docker inspect $(docker node ls -q) $(docker service ls -q) | image-placement audit -
  image-placement audit --nodes nodes.json --target linux/arm64 manifests.yaml
  image-placement audit --fleet linux/amd64,linux/arm64 stack.yml`;

export function addAudit(program: Command, context: CommandContext): void {
  const command = program
    .command('audit')
    .description('say what can land on a wrong node, and what blocks a move to another platform')
    .argument('<files...>', "a cluster's listing or a file that `place` takes, or - for standard input")
    .option('--nodes <file>', 'the nodes, if the files lack them; repeatable', each(nonEmpty))
    .option('--target <platform>', 'list what keeps each workload off this platform', nonEmpty)
    .addOption(new Option('--fixes', 'print JSON with each fixed spec, which may hold secrets').implies({ json: true }))
    .addHelpText('after', HELP)
    .action((paths: string[], flags: AuditFlags) => auditFiles(paths, flags, context));
  addVariableFlags(command);
  addHostFlags(command);
  addWindowsFlags(command);
  addKubernetesFlags(command);
  addSourceFlags(command);
}

async function auditFiles(paths: string[], given: AuditFlags, context: CommandContext): Promise<void> {
  const { terminal, signal, markFailed } = context;
  const flags = await withConfig(given, context);
  const { nodes: nodePaths = [], target } = flags;
  checkOneStdin(paths, nodePaths, flags.runtimeClasses, flags.vars, flags.pullSecret);
  const options = await placementOptions(flags, context);
  const settings = { ...readOptions({ ...options, signal }), variables: await readVariables(flags, signal) };
  const { readClusterFile } = await import('../files/cluster-file.js');
  async function readAll(names: readonly string[]): Promise<ClusterFile[]> {
    const files = [];
    for (const name of names) {
      const { bytes, filename } = await readInput(name, signal, { maxMiB: MAX_LISTING_MIB });
      files.push(await readClusterFile(bytes, { ...settings, filename }));
    }
    return files;
  }
  const files = await readAll(paths);
  if (flags.fixes && files.some(({ isTranslated }) => isTranslated)) {
    throw new CommandError('--fixes cannot write a stack file. Use `image-placement place` on that.', 2);
  }
  const [specs = [], nodes] = [files, await readAll(nodePaths)].map(
    (some) => some.flatMap(({ objects }) => objects) as object[],
  );
  const report = await withSources(flags, context, (sources) =>
    audit(specs, { ...options, nodes, target, sources, signal, onProgress: terminal.progress }),
  );

  terminal.warn([...files.flatMap(({ warnings }) => warnings), ...otherWarnings(report.items)]);
  if (report.items.length === 0)
    terminal.warn([{ code: 'NOT_AUDITED', message: 'The input has no workload. Check the command that listed them.' }]);
  if (!report.items.every(isClean)) markFailed();
  if (flags.json) await printReport(report, flags.fixes ?? false, terminal);
  else await terminal.print(inertText(formatAudit(report, terminal.reword)));
}

/** Prints one item at a time. With thousands of nodes in each, the whole report may not fit in one string. */
async function printReport({ items, summary }: AuditReport, withSpecs: boolean, terminal: Terminal): Promise<void> {
  await terminal.print('{\n  "items": [');
  for (const [at, item] of items.entries()) {
    const shown = item.fix && !withSpecs ? { ...item, fix: { restarts: item.fix.restarts } } : item;
    await terminal.print(`${at > 0 ? ',' : ''}\n${terminal.toJson(shown)}`.replaceAll('\n', '\n    '));
  }
  await terminal.print(`\n  ],\n  "summary": ${terminal.toJson(summary)}\n}\n`);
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
