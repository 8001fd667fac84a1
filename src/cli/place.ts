import { access, constants, readFile } from 'node:fs/promises';
import { Option, type Command } from 'commander';
import { placeFile } from '../api/place-file.js';
import { writeAtomically } from '../atomic-write.js';
import type { FileResult } from '../files/result.js';
import { formatPlatform } from '../platform/platform.js';
import { decodeText, encodeText, printable, splitBom } from '../text.js';
import { fileError, type Input, readInput } from './input.js';
import { addKubernetesFlags, type KubernetesFlags, kubernetesOptions } from './kubernetes-flags.js';
import { addPlacementFlags, type PlacementFlags, placementOptions } from './placement-flags.js';
import { addSourceFlags, type SourceFlags, withSources } from './sources.js';
import { type CommandContext, CommandError } from './terminal.js';
import { verifyFrom } from './verify-flags.js';

interface PlaceFlags extends PlacementFlags, KubernetesFlags, SourceFlags {
  write?: boolean;
  check?: boolean;
}

const HELP = `
Variables such as \${TAG:-1} are read from the environment, and stay as written.

Examples:
  image-placement place stack.yml | docker stack deploy -c - shop
  helm template . | image-placement place - | kubectl apply -f -
  image-placement place --write --pin deployment.yaml
  image-placement place --custom-resources --tolerate --prefer arm64 manifests.yaml
  image-placement place --fleet linux/amd64,linux/arm64 stack.yml
  image-placement place --check stack.yml
  image-placement place --offline --archive bundle.tar stack.yml
  image-placement place --fallback-platform linux/amd64 stack.yml
  image-placement place --override 'example/models:*=any' deployment.yaml`;

export function addPlace(program: Command, context: CommandContext): void {
  const command = program
    .command('place')
    .description('add placement to a stack file, Kubernetes YAML or JSON, or Swarm service JSON')
    .argument('<file>', 'the file, or - for standard input')
    .addOption(new Option('-w, --write', 'replace the file instead of printing it').conflicts('check'))
    .option('--check', 'change nothing, and exit with 1 if anything would change')
    .addHelpText('after', HELP)
    .action((path: string, flags: PlaceFlags) => place(path, flags, context));
  addPlacementFlags(command);
  addKubernetesFlags(command);
  addSourceFlags(command);
}

async function place(path: string, flags: PlaceFlags, { terminal, signal, markFailed }: CommandContext): Promise<void> {
  if (flags.write && path === '-') throw new CommandError('--write needs a file, not standard input.', 2);
  if (path === '-' && flags.runtimeClasses?.includes('-')) {
    throw new CommandError('Standard input can be read only once. Give --runtime-classes a file.', 2);
  }
  const options = {
    ...(await placementOptions(flags, signal)),
    ...kubernetesOptions(flags),
    verify: verifyFrom(flags, terminal),
  };
  const input = await readInput(path, signal);
  const { filename } = input;
  const placed = await withSources(flags, terminal, (sources) =>
    placeFile(input.bytes, { ...options, sources, filename, env: process.env, signal, onProgress: terminal.progress }),
  );

  terminal.warn(placed.warnings);
  if (flags.verbose)
    for (const result of placed.results) terminal.note(`${label(filename, result)}: ${explain(result)}`);
  if (flags.write && placed.changed) await replaceFile(path, input, placed.text, signal);
  if (flags.check && placed.changed) {
    for (const result of placed.results) if (result.changed) terminal.note(`${label(filename, result)} would change.`);
    markFailed();
  }
  if (flags.json) await terminal.printJson(placed);
  else if (!flags.write && !flags.check) await terminal.print(placed.text);
}

async function replaceFile(path: string, { bytes, filename }: Input, text: string, signal: AbortSignal): Promise<void> {
  const encoded = encodeText({ ...decodeText(bytes), text: splitBom(text).text });
  try {
    // A rename would replace a read-only file too, so the permission is checked first.
    await access(path, constants.W_OK);
    if (!bytes.equals(await readFile(path, { signal }))) throw new Error('it changed while it was being placed');
    await writeAtomically(path, encoded);
  } catch (error) {
    throw fileError('write', filename, error);
  }
}

function label(filename: string, { line, kind, name }: FileResult): string {
  return printable(`${filename}:${line}: ${kind} ${name ?? ''}`, 2000);
}

function explain({ platforms, images }: FileResult): string {
  const decisions = images.map(({ image, decidedBy, source }) => `${image} from ${source ?? decidedBy}`);
  return printable(`${platforms.map(formatPlatform).join(', ') || 'any node'} (${decisions.join(', ')})`, 2000);
}
