import type { Command } from 'commander';
import { invalidOption } from '../errors.js';
import type { ListProblem, ResourceList } from '../files/resource-list.js';
import { splitLocation } from '../files/yaml/source-text.js';
import { fieldOf, type Fields, isFields, keysOf } from '../util/data.js';
import { pauser } from '../util/pause.js';
import { quote } from '../util/text.js';
import { type Config, NO_CONFIG } from './config/config.js';
import { withConfig } from './config/load.js';
import { readInput } from './input.js';
import { addFilterCommand, placeStream, type PlacingFlags } from './placing.js';
import { type Problem, type Report, withReport } from './report.js';
import type { CommandContext } from './terminal.js';

const FUNCTION_KIND = 'ImagePlacement';

const HELP = `
It reads a ResourceList, and takes placing options from the \`spec\` of a functionConfig of the kind ImagePlacement.
Kustomize runs it only with both of --enable-alpha-plugins and --enable-exec.`;

export function addKustomize(program: Command, context: CommandContext): void {
  const description = 'place what Kustomize has built, as a KRM function';
  addFilterCommand(program, { name: 'kustomize', description, help: HELP }, (flags) => kustomize(flags, context));
}

async function kustomize(given: PlacingFlags, context: CommandContext): Promise<void> {
  const { terminal, signal } = context;
  const pause = pauser(signal);
  const { readResourceList, withResults } = await import('../files/resource-list.js');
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
      const { line, text } = splitLocation(message, input.filename);
      return { severity, message: code ? `${text} [${code}]` : text, line, path };
    });
  const problems = [...located(errors, 'error'), ...located(warnings, 'warning')];
  await terminal.print(await withResults(list, placedText, problems, pause));
}

async function readFunctionConfig(list: ResourceList): Promise<Config> {
  const config = fieldOf(list.document.root.value, 'functionConfig') ?? {};
  if (isFields(config) && keysOf(config).length === 0) return NO_CONFIG;
  if (fieldOf(config, 'kind') !== FUNCTION_KIND) {
    throw invalidOption(
      `The function's configuration must be of the kind ${FUNCTION_KIND}, with the options in its \`spec\`.`,
    );
  }
  const stray = keysOf(config as Fields).find((key) => !['apiVersion', 'kind', 'metadata', 'spec'].includes(key));
  if (stray) throw invalidOption(`The ${FUNCTION_KIND} has the field ${quote(stray)}. Options go in its \`spec\`.`);
  const { readOptions } = await import('./config/read.js');
  const advice = `An ${FUNCTION_KIND} may hold only placing options. Add --config FILE to the function's \`args\`.`;
  return readOptions({ ...list, path: ['functionConfig', 'spec'] }, { advice });
}
