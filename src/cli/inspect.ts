import type { Command } from 'commander';
import { resolveImages } from '../api/resolve.js';
import { hasCode, PlacementError } from '../errors.js';
import { isUnusable } from '../image/finding.js';
import type { ImageManifest, ResolvedImage } from '../image/source.js';
import { answerIn } from '../image/verified.js';
import { formatPlatform } from '../platform/platform.js';
import { buildOf, releaseTitle } from '../platform/windows.js';
import { printable } from '../text.js';
import { withConfig } from './config/load.js';
import { addSourceFlags, type SourceFlags, withSources } from './sources.js';
import { type CommandContext, formatTable } from './terminal.js';
import { verifyFrom } from './verify-flags.js';

const HELP = `
Examples:
  image-placement inspect nginx:1.27 mcr.microsoft.com/windows/nanoserver:ltsc2022
  image-placement inspect --verify content registry.example/team/app:1
  image-placement inspect --offline --archive bundle.tar --json nginx:1.27`;

export function addInspect(program: Command, context: CommandContext): void {
  const command = program
    .command('inspect')
    .description('show the platforms, Windows releases and digests of images')
    .argument('<image...>', 'image names')
    .addHelpText('after', HELP)
    .action((images: string[], flags: SourceFlags) => inspect(images, flags, context));
  addSourceFlags(command);
}

async function inspect(images: string[], given: SourceFlags, context: CommandContext): Promise<void> {
  const { terminal, signal, markFailed } = context;
  const flags = await withConfig(given, context);
  const verify = verifyFrom(flags, terminal);
  const answers = await withSources(flags, context, (sources) =>
    resolveImages(images, { sources, signal, verify, onProgress: terminal.progress }),
  );
  // A broken registry configuration fails every image alike, so it is reported once, as wrong use.
  for (const answer of answers.values()) if (hasCode(answer, 'INVALID_OPTION')) throw answer;
  const tables: string[] = [];
  for (const answer of answers.values()) {
    if (answer instanceof PlacementError) {
      terminal.fail(answer);
      markFailed();
    } else {
      terminal.warn(answer.warnings);
      if (verify && hasFault(answer)) markFailed();
    }
    const found = answerIn(answer);
    if (found) tables.push(describe(found));
  }
  const entries = [...answers].map(([image, answer]) =>
    answer instanceof PlacementError ? { image, ...answerIn(answer), error: answer } : { image, ...answer },
  );
  await (flags.json ? terminal.printJson(entries) : terminal.print(tables.join('\n')));
}

function hasFault({ manifests, warnings }: ResolvedImage): boolean {
  return (
    manifests.some(({ finding }) => isUnusable(finding)) || warnings.some(({ code }) => code === 'PLATFORM_ABSENT')
  );
}

function describe({ reference, digest, source, freshness, manifests, verified }: ResolvedImage): string {
  const hasWindows = manifests.some(({ platform }) => platform.os === 'windows');
  const rows = [['PLATFORM', 'WINDOWS RELEASE', 'DIGEST'], ...manifests.map(rowFor)];
  const facts = [
    ['Digest:', digest ?? 'unknown'],
    ['Source:', `${printable(source)} (${freshness})`],
  ];
  const tables = [facts, rows.map((row) => (hasWindows ? row : row.toSpliced(1, 1)))];
  if (verified ?? manifests.some(({ finding }) => finding)) {
    tables.push([
      ['PLATFORM', 'VERDICT', 'CPU', 'FILE'],
      ...manifests.map((entry) => findingRow(entry, manifests.length === 1 && verified !== undefined)),
    ]);
  }
  return `${reference}\n${tables.map(formatTable).join('\n')}`;
}

function rowFor({ platform, digest, present, finding }: ImageManifest): string[] {
  const build = buildOf(platform.osVersion);
  const release = build === undefined ? '-' : (releaseTitle(build) ?? `build ${build}`);
  const absence = present === false && !finding ? ' (not in the archive)' : '';
  return [printable(formatPlatform(platform)), release, (digest ?? 'unknown') + absence];
}

function findingRow({ platform, present, finding }: ImageManifest, isOnlyEntry: boolean): string[] {
  const {
    verdict = (present ?? isOnlyEntry) ? 'present' : 'not checked',
    architecture = '-',
    file = '-',
  } = finding ?? {};
  return [formatPlatform(platform), verdict, architecture, file].map((text) => printable(text));
}
