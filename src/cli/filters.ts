import type { Command } from 'commander';
import { invalidOption } from '../errors.js';
import type { DeploymentFile } from '../files/deployment-file.js';
import { splitLocation } from '../files/yaml/source-text.js';
import { namespaceOf } from '../schedulers/kubernetes/kind.js';
import { fieldOf, type Fields, isFields, keysOf } from '../util/data.js';
import { pauser } from '../util/pause.js';
import { skimFile } from '../util/saved-text.js';
import { quote } from '../util/text.js';
import { type Config, NO_CONFIG } from './config-keys.js';
import { type Configured, withConfig } from './config.js';
import { type Input, readInput } from './input.js';
import { addPlacingFlags, checkInputs, type PlacedInput, Placing, type PlacingFlags } from './placing.js';
import { type Problem, type Report, withReport } from './report.js';
import type { ListProblem, ResourceList } from './resource-list.js';
import { type CommandContext, CommandError } from './terminal.js';

const POST_RENDER_HELP = `
Helm hides what a post-renderer says, so add --report or --fail-on-warning.
Helm does not pass on its namespace or context, so with --cluster set
HELM_NAMESPACE and HELM_KUBECONTEXT for both.

With Helm 3:
  helm install shop . --post-renderer image-placement \\
    --post-renderer-args post-render
With Helm 4, and the plugin in this package's helm-plugin folder:
  helm install shop . --post-renderer image-placement`;

export function addPostRender(program: Command, context: CommandContext): void {
  const description = 'place what Helm has rendered, as its post-renderer';
  addFilterCommand(program, { name: 'post-render', description, help: POST_RENDER_HELP }, (flags) =>
    postRender(flags, context),
  );
}

async function postRender(given: PlacingFlags, context: CommandContext): Promise<void> {
  await withReport(given, context, async (report) => {
    const flags = withHelmTarget(await withConfig(given, context));
    const input = await readInput('-', context.signal);
    // Helm 3 passes no hooks, so a chart that has nothing else renders as blank lines and comments.
    const text = skimFile(input.bytes);
    const isEmpty = !/^(?!---|[ \t]*(?:#|$))/m.test(text);
    const output = isEmpty ? text : (await placeStream(input, flags, context, report, checkNamespaces))?.placed.text;
    await context.terminal.print(output ?? '');
  });
}

/** Helm reads these variables too, and sets them for a plugin that runs Helm again. */
function withHelmTarget(flags: Configured<PlacingFlags>): Configured<PlacingFlags> {
  if (flags.cluster !== 'kubernetes') return flags;
  const { HELM_NAMESPACE, HELM_KUBECONTEXT } = process.env;
  const { namespace = HELM_NAMESPACE || undefined, context = HELM_KUBECONTEXT || undefined } = flags;
  return { ...flags, namespace, context };
}

/** Helm does not tell us its `--namespace`. In the context's, we might find another release or miss this one. */
function checkNamespaces({ placeables }: DeploymentFile, { cluster, namespace }: PlacingFlags): void {
  if (cluster !== 'kubernetes' || namespace !== undefined) return;
  if (placeables.every(({ object }) => namespaceOf(object))) return;
  throw new CommandError(
    "A workload names no namespace, and Helm does not pass on the release's. Add --post-renderer-args --namespace=NAME, or set HELM_NAMESPACE.",
    2,
  );
}

const FUNCTION_KIND = 'ImagePlacement';

const KUSTOMIZE_HELP = `
It reads a ResourceList, and takes placing options from the \`spec\` of a
functionConfig of the kind ImagePlacement. Kustomize runs it only with both of
--enable-alpha-plugins and --enable-exec.`;

export function addKustomize(program: Command, context: CommandContext): void {
  const description = 'place what Kustomize has built, as a KRM function';
  addFilterCommand(program, { name: 'kustomize', description, help: KUSTOMIZE_HELP }, (flags) =>
    kustomize(flags, context),
  );
}

async function kustomize(given: PlacingFlags, context: CommandContext): Promise<void> {
  const { terminal, signal } = context;
  const pause = pauser(signal);
  const { readResourceList, withResults } = await import('./resource-list.js');
  const input = await readInput('-', signal);
  const list = await readResourceList(input.bytes, input.filename, pause);
  let placedText: string | undefined;
  const work = async (report: Report): Promise<void> => {
    const flags = await withConfig(given, context, () => readFunctionConfig(list));
    placedText = (await placeStream(input, flags, context, report))?.placed.text;
  };
  const { errors, warnings } = await withReport(given, context, work, input.filename);

  const located = (problems: Problem[], severity: ListProblem['severity']): ListProblem[] =>
    problems.map(({ message, code, path }) => {
      const { line, text } = splitLocation(terminal.reword(message), input.filename);
      return { severity, message: code ? `${text} [${code}]` : text, line, path };
    });
  const problems = [...located(errors, 'error'), ...located(warnings, 'warning')];
  await terminal.print(await withResults(list, placedText, problems, pause));
}

async function readFunctionConfig(list: ResourceList): Promise<Config> {
  const config = fieldOf(list.document.root.value, 'functionConfig') ?? {};
  // `kustomize fn run` passes its `key=value` arguments in a ConfigMap, even if there are none.
  const options = fieldOf(config, 'kind') === 'ConfigMap' ? (fieldOf(config, 'data') ?? {}) : config;
  if (isFields(options) && keysOf(options).length === 0) return NO_CONFIG;
  if (fieldOf(config, 'kind') !== FUNCTION_KIND) {
    throw invalidOption(
      `The function's configuration must be of the kind ${FUNCTION_KIND}, with the options in its \`spec\`.`,
    );
  }
  const stray = keysOf(config as Fields).find((key) => !['apiVersion', 'kind', 'metadata', 'spec'].includes(key));
  if (stray) throw invalidOption(`The ${FUNCTION_KIND} has the field ${quote(stray)}. Options go in its \`spec\`.`);
  const { readConfig } = await import('./config-file.js');
  const advice = `An ${FUNCTION_KIND} may hold only placing options. Add --config FILE to the function's \`args\`.`;
  return readConfig({ ...list, path: ['functionConfig', 'spec'] }, { advice });
}

/** Places one input. Gives `undefined` if anything failed. */
async function placeStream(
  input: Input,
  flags: Configured<PlacingFlags>,
  context: CommandContext,
  report: Report,
  check?: (file: DeploymentFile, flags: PlacingFlags) => void,
): Promise<PlacedInput | undefined> {
  const placing = await Placing.start(flags, context, report);
  const file = await placing.read(input);
  check?.(file, flags);
  placing.add(input, file);
  return (await placing.placeAll())?.[0];
}

/** Adds a command that another tool runs on its standard input. That tool reads the output, so there is no `--json`. */
function addFilterCommand(
  program: Command,
  { name, description, help }: Record<'name' | 'description' | 'help', string>,
  run: (flags: PlacingFlags) => Promise<void>,
): void {
  const command = program.command(name).description(description).addHelpText('after', help);
  addPlacingFlags(command);
  command.options.find(({ long }) => long === '--json')?.hideHelp();
  command.on('option:json', () => command.error('error: this command has no --json. Use --report.'));
  command.action((flags: PlacingFlags) => {
    checkInputs(['-'], flags);
    return run(flags);
  });
}
