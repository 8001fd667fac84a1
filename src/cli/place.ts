import { relative, sep } from 'node:path';
import { type Command, Option } from 'commander';
import { explainChanges, formatCheck } from './changes.js';
import { withConfig } from './config.js';
import { type Format, formatOption } from './formats.js';
import { displayName, readInput } from './input.js';
import { addPlacingFlags, checkInputs, type PlacedInput, Placing, type PlacingFlags } from './placing.js';
import { foldersAmong, readPaths } from './read-paths.js';
import { replaceFiles } from './replace.js';
import { type Report, withReport } from './report.js';
import { type CommandContext, CommandError } from './terminal.js';

interface PlaceFlags extends PlacingFlags {
  diff?: boolean;
  format?: Format;
}

const HELP = `
Variables such as \${TAG:-1} stay as written. Their values come from --var and
--vars, and also from the environment if one stack file is printed.
If anything fails, every problem is reported and nothing is written.
Each mode fails if an outage leaves an image unchecked.

Examples:
  image-placement place --cluster swarm --stack shop stack.yml |
    docker stack deploy -c - shop
  helm template . | image-placement place --cluster kubernetes - |
    kubectl apply -f -
  image-placement place --write --fleet linux/amd64,linux/arm64 deploy/
  image-placement place --check --format github .
  kustomize build app | image-placement place --patches -
  image-placement place --offline --archive bundle.tar stack.yml
  image-placement place --override 'example/models:*=any' deployment.yaml`;

const NEEDS_MODE = 'Only one file can be printed. Add --write, --check, --diff or --patches.';

export function addPlace(program: Command, context: CommandContext): void {
  const command = program
    .command('place')
    .description('add placement to stack files, Kubernetes YAML or JSON, or Swarm service JSON')
    .argument('<paths...>', 'files and folders, or - for standard input')
    .optionsGroup('Modes, in place of printing the placed file:')
    .addOption(new Option('-w, --write', 'replace each file, and say what changed').conflicts('check'))
    .option('--check', 'change nothing, say what would change and why, and then exit with 1')
    .option('--diff', 'print the changes as a unified diff')
    .addOption(
      new Option('--patches', 'print the changes as patches for Kustomize, Flux or Argo CD').conflicts([
        'write',
        'diff',
        'json',
      ]),
    )
    .addOption(formatOption())
    .addHelpText('after', HELP)
    .action((paths: string[], flags: PlaceFlags) => place(paths, flags, context));
  addPlacingFlags(command);
}

async function place(paths: string[], given: PlaceFlags, context: CommandContext): Promise<void> {
  const { terminal } = context;
  const printsFile = !given.write && !given.check && !given.diff && !given.patches;
  if (given.format && !given.check) throw new CommandError('--format needs --check.', 2);
  if (given.write && paths.includes('-')) throw new CommandError('--write needs a file, not standard input.', 2);
  if (printsFile && paths.length > 1) throw new CommandError(`There are too many arguments. ${NEEDS_MODE}`, 2);
  checkInputs(paths, given);

  const report = await withReport(given, context, async (report) => {
    const flags = await withConfig(given, context);
    const folders = await foldersAmong(paths);
    if (printsFile && folders.size > 0)
      throw new CommandError(`${displayName(paths[0] ?? '')} is a folder. ${NEEDS_MODE}`);
    const placing = await Placing.start(flags, context, report, { printsStack: printsFile && !flags.json });
    const kustomizations = await readPaths(paths, {
      folders,
      flags,
      report,
      context,
      async addNamed(path) {
        const input = await readInput(path, context.signal);
        placing.add(input, await placing.read(input));
      },
      read: (input) => placing.read(input),
      add: (input, file) => placing.add(input, file),
    });
    const files = await placing.placeAll({ stores: !printsFile, kustomizations });
    if (!files) return;
    if (flags.write) await replaceFiles(files, context);
    if (flags.write ?? flags.check) explainChanges(report, flags.write ?? false, terminal);
    if (flags.check && report.changes.length > 0) context.markFailed();
    if (flags.json) await terminal.printJson(toOutput(files, flags, paths.length > 1 || folders.size > 0, report));
    else if (flags.diff) for (const file of files) await terminal.print(diffOf(file));
    else if (flags.patches) await terminal.print((await import('./patches.js')).formatPatches(placing.patchables));
    else if (printsFile) await terminal.print(files[0]?.placed.text ?? '');
  });
  if (given.json && report.errors.length > 0) await terminal.printJson(report);
  if (given.format) await terminal.print(formatCheck(report, given.format, terminal.reword));
}

function toOutput(files: readonly PlacedInput[], flags: PlaceFlags, isMany: boolean, report: Report): object {
  const outputs = files.map((file) => ({ ...file.placed, ...(flags.diff && { diff: diffOf(file) }) }));
  const { errors, warnings, changes, passedOver } = report;
  if (!isMany) return { ...outputs[0], ...(flags.check && { changes }) };
  const named = outputs.map((output, at) => ({ file: files[at]?.filename, ...output }));
  return { files: named, changed: changes.length > 0, errors, warnings, changes, passedOver };
}

/** With the `a/` and `b/` that `git apply` and `patch -p1` expect. */
function diffOf({ path, filename, placed, diff }: PlacedInput): string {
  const name = path === '-' ? filename : displayName(relative('.', path).replaceAll(sep, '/'));
  // A tab ends a name that has spaces.
  const end = name.includes(' ') ? '\t' : '';
  return placed.changed ? `--- a/${name}${end}\n+++ b/${name}${end}\n${diff()}` : '';
}
