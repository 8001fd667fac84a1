import type { Command } from 'commander';
import { skimFile } from '../util/saved-text.js';
import { withConfig } from './config/load.js';
import { readInput } from './input.js';
import { addFilterCommand, placeStream, type PlacingFlags } from './placing.js';
import { withReport } from './report.js';
import type { CommandContext } from './terminal.js';

const HELP = `
Helm hides what a post-renderer says, so add --report or --fail-on-warning.

Examples:
  helm install shop . --post-renderer image-placement --post-renderer-args post-render   # Helm 3
  helm install shop . --post-renderer image-placement   # Helm 4, with the plugin in this package's helm-plugin folder`;

export function addPostRender(program: Command, context: CommandContext): void {
  const description = 'place what Helm has rendered, as its post-renderer';
  addFilterCommand(program, { name: 'post-render', description, help: HELP }, (flags) => postRender(flags, context));
}

async function postRender(given: PlacingFlags, context: CommandContext): Promise<void> {
  await withReport(given, context, async (report) => {
    const flags = await withConfig(given, context);
    const input = await readInput('-', context.signal);
    // Helm 3 passes no hooks, so a chart that has nothing else renders as blank lines and comments.
    const text = skimFile(input.bytes);
    const isEmpty = !/^(?!---|[ \t]*(?:#|$))/m.test(text);
    const output = isEmpty ? text : (await placeStream(input, flags, context, report))?.placed.text;
    await context.terminal.print(output ?? '');
  });
}
