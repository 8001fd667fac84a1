import type { Command } from 'commander';
import { resolveImages } from '../api/resolve.js';
import { hasCode, PlacementError } from '../errors.js';
import { isUnusable, listForeignFiles } from '../image/finding.js';
import { formatPlatform } from '../image/platform.js';
import { isImageId, withoutLogin } from '../image/reference.js';
import type { ImageAnswer, ImageManifest, ImageSource, ResolvedImage } from '../image/source.js';
import { answerIn, isUnfinished } from '../image/verified.js';
import { buildOf, releaseTitle } from '../image/windows.js';
import { isArchiveSource, LIST_IMAGES } from '../sources/archive/listable.js';
import type { ResolveOptions } from '../sources/resolve.js';
import { printable } from '../util/text.js';
import { withConfig } from './config.js';
import { addSourceFlags, type SourceFlags, verifyFrom, withSources } from './sources.js';
import { type CommandContext, CommandError, formatTable, inertText } from './terminal.js';

const FILES_SHOWN = 5;

const HELP = `
Examples:
  image-placement inspect nginx:1.27 redis:7
  image-placement inspect --verify content registry.example/team/app:1
  image-placement inspect --offline --archive bundle.tar --json nginx:1.27
  image-placement inspect --archive k3s-airgap-images-amd64.tar.zst`;

export function addInspect(program: Command, context: CommandContext): void {
  const command = program
    .command('inspect')
    .description('show the platforms, Windows releases and digests of images')
    .argument('[image...]', 'image names; with none, all that each --archive holds')
    .addHelpText('after', HELP)
    .action((images: string[], flags: SourceFlags) => inspect(images, flags, context));
  addSourceFlags(command);
}

async function inspect(images: string[], given: SourceFlags, context: CommandContext): Promise<void> {
  const { terminal, signal, markFailed } = context;
  const flags = await withConfig(given, context);
  const verify = verifyFrom(flags, terminal);
  const options = { signal, verify, onProgress: terminal.progress };
  const answers = await withSources(
    { ...flags, offline: images.length === 0 || flags.offline === true },
    context,
    async (sources) =>
      images.length > 0 ? [...(await resolveImages(images, { ...options, sources }))] : listArchives(sources, options),
  );
  // A broken registry configuration fails every image alike, so it is reported once, as wrong use.
  for (const [, answer] of answers) if (hasCode(answer, 'INVALID_OPTION')) throw answer;
  if (images.length === 0 && answers.some(([image]) => isImageId(image))) {
    terminal.note(
      'An image that is shown by its id has no name in the archive, or only a tag. --archive-name gives it one.',
    );
  }
  const tables: string[] = [];
  for (const [, answer] of answers) {
    if (answer instanceof PlacementError) {
      terminal.fail(answer);
      markFailed();
    } else {
      terminal.warn(answer.warnings);
      if (verify && (hasFault(answer) || isUnfinished(answer))) markFailed();
    }
    const found = answerIn(answer);
    if (found) tables.push(describe(found));
  }
  const entries = answers.map(([image, answer]) =>
    answer instanceof PlacementError
      ? { image: withoutLogin(image), ...answerIn(answer), error: answer }
      : { image, ...answer },
  );
  await (flags.json ? terminal.printJson(entries) : terminal.print(inertText(tables.join('\n'))));
}

/** Each archive answers for its own images, so that an image that is in two is shown twice. */
async function listArchives(
  sources: readonly ImageSource[],
  options: ResolveOptions,
): Promise<[string, ImageAnswer][]> {
  const archives = sources.filter(isArchiveSource);
  if (archives.length === 0) {
    throw new CommandError(
      "The argument 'image' is missing. Name an image, or give --archive to list what that holds.",
      2,
    );
  }
  const answers: [string, ImageAnswer][][] = [];
  for (const archive of archives) {
    const images = await archive[LIST_IMAGES](options);
    if (images.length === 0) throw new CommandError(`There is no image in the ${printable(archive.name, 1000)}.`);
    answers.push([...(await resolveImages(images, { ...options, sources: [archive] }))]);
  }
  return answers.flat();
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
    const verdicts = [
      ['PLATFORM', 'VERDICT', 'CPU', 'LEVEL', 'FILE'],
      ...manifests.map((entry) => findingRow(entry, manifests.length === 1 && verified !== undefined)),
    ];
    const hasLevel = manifests.some(({ finding }) => finding?.level);
    tables.push(verdicts.map((row) => (hasLevel ? row : row.toSpliced(3, 1))));
    const grounds = manifests.flatMap(groundsFor);
    if (grounds.length > 0) tables.push(grounds);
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
    level = '-',
    file = '-',
  } = finding ?? {};
  return [formatPlatform(platform), verdict, architecture, level, file].map((text) => printable(text));
}

/** What a verdict rests on, where no warning says so. */
function groundsFor({ platform, finding }: ImageManifest): string[][] {
  if (!finding) return [];
  const foreign = listForeignFiles(finding, FILES_SHOWN);
  const text = foreign
    ? `files for another CPU: ${foreign}`
    : finding.verdict === 'right' && printable(finding.reason ?? '');
  return text ? [[`${printable(formatPlatform(platform))}:`, text]] : [];
}
