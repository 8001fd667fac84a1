import type { Command } from 'commander';
import { readOptions } from '../api/options.js';
import { nameToResolve } from '../api/resolve.js';
import { saveBundle } from '../api/save-bundle.js';
import type { FileVariables } from '../files/interpolate.js';
import { locateWarning } from '../files/located.js';
import { pullSecretCredentials } from '../sources/credentials/pull-secrets.js';
import { clientWithLastLogin, type RegistryClient } from '../sources/registry/client.js';
import { type Fields, unique } from '../util/data.js';
import { canonicalPath } from '../util/disk.js';
import { count } from '../util/text.js';
import { type Configured, withConfig, withConfigured } from './config.js';
import { each, nonEmpty } from './flags.js';
import { displayName, readInput } from './input.js';
import { addCustomResourceFlags, type CustomResourceFlags, customResourcesFrom } from './placement-flags.js';
import { addRegistryFlags, type RegistryFlags, verifyFrom, withRegistry } from './sources.js';
import { type CommandContext, CommandError } from './terminal.js';
import { addVariableFlags, readVariables, type VariableFlags, withUnreadFile } from './variables.js';

interface SaveFlags extends RegistryFlags, CustomResourceFlags, VariableFlags {
  output: string;
  file?: string[];
  repin?: boolean;
}

const HELP = `
A bundle holds manifests, configs and any verdicts of --verify, and no layers.
Use it with \`place --archive\`.

Examples:
  image-placement save -o bundle.tar nginx:1.27 redis:7
  helm template . | image-placement save -o bundle.tar -f -`;

export function addSave(program: Command, context: CommandContext): void {
  const command = program
    .command('save')
    .description('save what placement needs to know about images, to carry across an air gap')
    .argument('[image...]', 'image names')
    .requiredOption('-o, --output <bundle>', 'the file to write', nonEmpty)
    .option('-f, --file <file>', 'save the images of this file, or of standard input for -; repeatable', each(nonEmpty))
    .option('--repin', 'also save what the tags of pinned images point to now')
    .addHelpText('after', HELP)
    .action((images: string[], flags: SaveFlags) => save(images, flags, context));
  addVariableFlags(command);
  addCustomResourceFlags(command);
  addRegistryFlags(command);
}

async function save(named: string[], given: SaveFlags, context: CommandContext): Promise<void> {
  const { terminal, signal } = context;
  const flags = await withConfig(given, context);
  const { output, file: files = [] } = flags;
  if (named.length === 0 && files.length === 0) throw new CommandError('Name an image, or a file with -f.', 2);
  if (output === '-') throw new CommandError('A bundle cannot go to standard output. Give -o a path.', 2);
  const [target, ...inputs] = await Promise.all([output, ...files].map(canonicalPath));
  if (inputs.some((input) => input === target)) {
    throw new CommandError('The bundle would replace the file that it is made from. Give -o another path.', 2);
  }
  const verify = verifyFrom(flags, terminal);
  const images = [named];
  const secrets: Fields[] = [];
  const variables = await readVariables(flags, signal);
  for (const file of files) {
    const found = await readImages(file, await withUnreadFile(variables, file, flags), flags, context);
    images.push(found.images);
    secrets.push(...found.secrets);
  }
  const withSecrets = (client: RegistryClient): RegistryClient =>
    secrets.length > 0 ? clientWithLastLogin(client, pullSecretCredentials(unique(secrets))) : client;

  const saved = await withRegistry(flags, context, (registry) =>
    saveBundle(images.flat(), output, {
      registry: withSecrets(registry),
      signal,
      verify,
      onProgress: terminal.progress,
    }),
  );
  terminal.warn(saved.flatMap(({ warnings = [] }) => warnings));
  await (flags.json
    ? terminal.printJson(saved)
    : terminal.print(`Saved ${count(saved.length, 'image')} to ${displayName(output)}\n`));
}

/** The images of a file, and the pull secrets in it that their pods name. */
async function readImages(
  path: string,
  variables: FileVariables,
  flags: Configured<SaveFlags>,
  context: CommandContext,
): Promise<{ images: string[]; secrets: Fields[] }> {
  const { terminal, signal } = context;
  const options = withConfigured(
    { customResources: customResourcesFrom(flags), repin: flags.repin },
    flags.configured.placing,
  );
  const settings = { ...readOptions({ ...options, signal }), variables };
  const { bytes, filename } = await readInput(path, signal);
  const { DeploymentFile } = await import('../files/deployment-file.js');
  const file = await DeploymentFile.read(bytes, { ...settings, filename });
  const ofServices = file.placeables.flatMap((one) => one.warnings.map((warning) => locateWarning(one, warning)));
  terminal.warn([...file.warnings, ...ofServices].filter(({ code }) => code === 'NOT_PLACED'));
  const images = file.uses.flatMap((use) => [use.image, nameToResolve(use, settings)]);
  if (images.length === 0) throw new CommandError(`${filename} has no service or workload with an image.`);
  return { images, secrets: file.placeables.flatMap(file.pullSecretFinder()) };
}
