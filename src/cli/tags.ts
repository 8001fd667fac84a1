import type { Command } from 'commander';
import { findTag, mirrorWarnings } from '../api/find-tag.js';
import { readOptions } from '../api/options.js';
import { tagListFrom } from '../sources/registry/client.js';
import { addNodeFlags, type ClusterFlags, clusterFrom, readNodes } from './cluster.js';
import { type Configured, withConfig } from './config.js';
import { commaList, each, imageName, wholeNumber } from './flags.js';
import { checkOneStdin } from './input.js';
import { type PlacementFlags, placementOptions } from './placement-flags.js';
import { addRegistryFlags, type RegistryFlags, withRegistry } from './sources.js';
import { type CommandContext, CommandError } from './terminal.js';

interface TagsFlags extends ClusterFlags, RegistryFlags, Pick<PlacementFlags, 'fleet' | 'platform'> {
  maxTries?: number;
}

const HELP = `
With --cluster, --nodes, --fleet or --platform, it prints the newest tag that
has the shape of the image's own and runs on each of those platforms. The exit
code is 1 if there is none.

Examples:
  image-placement tags nginx
  image-placement tags --cluster kubernetes postgres:17.2-alpine
  image-placement tags --fleet linux/amd64,linux/arm64 nginx:1.27`;

export function addTags(program: Command, context: CommandContext): void {
  const command = program
    .command('tags')
    .description("list a repository's tags, or find the newest one that runs on your nodes")
    .argument('<image>', 'a repository, or an image with a tag of the shape to follow', imageName)
    .option('--fleet <platforms>', 'all that the cluster has; repeatable', each(commaList))
    .option('--platform <platforms>', 'consider only such nodes; repeatable', each(commaList))
    .option('--max-tries <count>', 'the most tags to try, each of them a pull (default: 10)', wholeNumber)
    .addHelpText('after', HELP)
    .action((image: string, flags: TagsFlags) => tags(image, flags, context));
  addNodeFlags(command);
  addRegistryFlags(command);
}

async function tags(image: string, given: TagsFlags, context: CommandContext): Promise<void> {
  const flags = await withConfig(given, context);
  // A configuration file is for every command, so its `fleet` must not turn a listing into a search.
  if (given.cluster || (given.nodes ?? given.fleet ?? given.platform)) return printBest(image, flags, context);
  if ((given.maxTries ?? given.context ?? given.verify) !== undefined)
    throw new CommandError('--max-tries, --context and --verify need --cluster, --nodes, --fleet or --platform.', 2);
  return printAll(image, flags, context);
}

async function printAll(image: string, flags: Configured<TagsFlags>, context: CommandContext): Promise<void> {
  const { terminal, signal } = context;
  const { tags, mirror } = await withRegistry(flags, context, (registry) => tagListFrom(registry, image, signal));
  terminal.warn(mirrorWarnings(image, mirror));
  const sorted = tags.toSorted(new Intl.Collator('en', { numeric: true }).compare);
  await (flags.json ? terminal.printJson(sorted) : terminal.print(sorted.map((tag) => `${tag}\n`).join('')));
}

async function printBest(image: string, flags: Configured<TagsFlags>, context: CommandContext): Promise<void> {
  const { terminal, signal, markFailed } = context;
  checkOneStdin([], flags.nodes, flags.pullSecret);
  const options = { ...(await placementOptions(flags, context)), signal };
  const own = {
    cluster: clusterFrom(flags),
    nodes: await readNodes(flags, { ...readOptions(options), signal }),
    maxTries: flags.maxTries,
  };
  const found = await withRegistry(flags, context, (registry) =>
    findTag(image, { ...options, ...own, sources: [registry] }),
  );
  if (!flags.json)
    for (const { tag, reason } of found.passedOver) terminal.note(`Passed over ${tag}: ${terminal.reword(reason)}`);
  terminal.warn(found.warnings ?? []);
  if (!found.image) {
    terminal.fail(new CommandError(`Found no tag of the same shape as ${image} that runs on every wanted platform.`));
    markFailed();
  }
  if (flags.json) await terminal.printJson(found);
  else if (found.image) await terminal.print(`${found.image}@${found.digest ?? ''}\n`);
}
