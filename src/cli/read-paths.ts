import { readdir, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { hasCode, type Warning } from '../errors.js';
import type { DeploymentFile } from '../files/deployment-file.js';
import { isInTemplate } from '../files/yaml/syntax-error.js';
import { detectWithoutGuess, SCHEDULERS } from '../schedulers/detect.js';
import { compareText, listIn, textIn, unique } from '../util/data.js';
import { canonicalPath } from '../util/disk.js';
import { skimFile } from '../util/saved-text.js';
import { displayName, fileError, readInput } from './input.js';
import type { Placing, PlacingFlags } from './placing.js';
import type { PassedOver, Report } from './report.js';
import { type CommandContext, CommandError, exitCodeFor, WRONG_USE } from './terminal.js';

const NO_DEPLOYMENT_FILE = 'it is no deployment file';
const TEMPLATE = 'it is a template. Place what is rendered from it';

export interface PathReading {
  folders: ReadonlySet<string>;
  flags: PlacingFlags;
  placing: Placing;
  report: Report;
  context: CommandContext;
}

/** Reads the files that were named, and the deployment files in the folders. A file that fails does not stop the others. */
export async function readPaths(paths: readonly string[], reading: PathReading): Promise<void> {
  const { folders, flags, placing, report, context } = reading;
  const { signal, terminal } = context;
  const seen = new Set<string>();
  const isNew = async (path: string): Promise<boolean> => seen.size < seen.add(await canonicalPath(path)).size;

  for (const path of paths.filter((one) => !folders.has(one))) {
    if (!(await isNew(path))) continue;
    await reporting(path, reading, async () => {
      const input = await readInput(path, signal);
      placing.add(input, await placing.read(input));
    });
  }
  // A `--previous` file is often saved in the folder to deploy, and must not be placed itself.
  for (const path of flags.previous ?? []) await isNew(path);
  for (const folder of folders) {
    await reporting(folder, reading, async () => {
      const { files, passedOver, changingImages } = await listFolder(folder, signal);
      report.passedOver.push(...passedOver);
      for (const file of changingImages) report.warn([changesImages(file)], file);
      let others = 0;
      for (const path of files) {
        if (!(await isNew(path))) continue;
        await reporting(path, reading, async () => {
          if (!(await readFound(path, reading))) others += 1;
        });
      }
      if (others === files.length) throw new CommandError(`${displayName(folder)} has no deployment file.`);
    });
  }
  for (const { file, reason } of report.passedOver) {
    if (flags.verbose ?? reason !== NO_DEPLOYMENT_FILE) terminal.note(`Passed over ${file}: ${reason}.`);
  }
}

/** Whether the file is to be placed. */
async function readFound(path: string, { placing, report, context }: PathReading): Promise<boolean> {
  let reason: string | undefined = NO_DEPLOYMENT_FILE;
  try {
    const input = await readInput(path, context.signal);
    // Only a deployment file has to be UTF-8, so the ASCII in a file decides whether it is one.
    const text = skimFile(input.bytes).replaceAll('\0', '');
    if (SCHEDULERS.some(({ files }) => files.mayMatch.test(text))) {
      const file = await placing.read(input).catch(async (error: unknown) => {
        if (!whyPassedOver(await placing.read({ ...input, bytes: Buffer.from(text) }), basename(path))) throw error;
      });
      if (file) reason = whyPassedOver(file, basename(path));
      if (file && !reason) placing.add(input, file);
    }
  } catch (error) {
    // A repository may hold large data files. They must not make the whole folder unusable.
    if (!hasCode(error, 'TOO_LARGE')) throw error;
    report.warn([{ code: 'NOT_PLACED', message: error.message }], displayName(path));
  }
  if (reason) report.passedOver.push({ file: displayName(path), reason });
  return !reason;
}

/** Why a file that was found in a folder is not placed, if it is not. A folder holds much YAML and JSON that is not ours. */
function whyPassedOver({ source, values, errors, uses, isParsed }: DeploymentFile, name: string): string | undefined {
  if (errors.some(isInTemplate) || uses.some(({ image }) => image.includes('{{'))) return TEMPLATE;
  const isHelmValues = /(?:^|[._-])values[._-]/.test(name);
  const verdicts = values
    .flat(Infinity)
    .map((value) => detectWithoutGuess(value)?.kind.isPlacedInFolder?.(value, { name, isHelmValues }));
  if (verdicts.includes(true)) return undefined;
  // A deployment file with a syntax error must be reported, but a JSON file with comments need not be.
  const isBroken = !isParsed && !isHelmValues && SCHEDULERS.some(({ files }) => files.mustMatch.test(source.text));
  return verdicts.find((verdict) => typeof verdict === 'string') ?? (isBroken ? undefined : NO_DEPLOYMENT_FILE);
}

async function reporting(path: string, { report, context }: PathReading, work: () => Promise<void>): Promise<void> {
  try {
    await work();
  } catch (error) {
    if (context.signal.aborted || exitCodeFor(error) === WRONG_USE) throw error;
    report.fail(error, displayName(path));
  }
}

function changesImages(file: string): Warning {
  const message = `${file}: It replaces images, and the placement is for the old ones. Use \`image-placement kustomize\`.`;
  return { code: 'NOT_PLACED', message };
}

const DATA_FILE = /\.(?:ya?ml|json)$/i;
const KUSTOMIZATION = /^kustomization(?:\.ya?ml)?$/i;
const PATCH_FIELDS = ['patches', 'patchesStrategicMerge', 'patchesJson6902'];
/** An `image` key, or a path that ends in one. */
const SETS_IMAGE = /\bimage\\?["']?\s*:|[/.]image\b(?![-.])/;
/** The parts of a chart that only Helm can read. */
const CHART_PART = /^(?:templates|charts|ci|values.*)$/;

export interface FolderListing {
  files: string[];
  passedOver: PassedOver[];
  /** The kustomizations that replace images. The files that they list do not show the new images. */
  changingImages: string[];
}

export async function foldersAmong(paths: readonly string[]): Promise<Set<string>> {
  const folders = new Set<string>();
  for (const path of paths)
    if (path !== '-' && (await stat(path).catch(() => undefined))?.isDirectory()) folders.add(path);
  return folders;
}

/** Lists the YAML and JSON files under a folder. No link is followed, so nothing outside it is read or written. */
async function listFolder(root: string, signal: AbortSignal): Promise<FolderListing> {
  const listing: FolderListing = { files: [], passedOver: [], changingImages: [] };
  /** The kustomization of each patch. */
  const patches = new Map<string, string>();
  const passOver = (path: string, reason: string): unknown =>
    listing.passedOver.push({ file: displayName(path), reason });

  async function visit(folder: string): Promise<void> {
    signal.throwIfAborted();
    const entries = await readdir(folder, { withFileTypes: true }).catch((error: unknown) =>
      Promise.reject(fileError('read', displayName(folder), error)),
    );
    const isChart = entries.some(({ name }) => name === 'Chart.yaml');
    if (isChart) passOver(folder, 'it is a Helm chart. Place what Helm renders, with `image-placement post-render`');
    for (const entry of entries.sort((a, b) => compareText(a.name, b.name))) {
      const { name } = entry;
      const path = join(folder, name);
      if (name.startsWith('.') || name === 'node_modules' || (isChart && CHART_PART.test(name))) continue;
      if (entry.isDirectory()) await visit(path);
      else if (entry.isSymbolicLink()) await noteLink(path);
      else if (entry.isFile() && KUSTOMIZATION.test(name)) await noteKustomization(path);
      else if (entry.isFile() && DATA_FILE.test(name)) listing.files.push(path);
    }
  }

  async function noteLink(path: string): Promise<void> {
    if (DATA_FILE.test(basename(path)) || (await foldersAmong([path])).size > 0)
      passOver(path, 'it is a link. Name it to have it placed');
  }

  async function noteKustomization(path: string): Promise<void> {
    const { readValues } = await import('../files/cluster-file.js');
    const { bytes, filename } = await readInput(path, signal);
    // Kustomize itself reports one that cannot be read.
    const [value] = await readValues(skimFile(bytes), { filename, signal }).catch(() => []);
    for (const patch of PATCH_FIELDS.flatMap((field) => listIn(value, [field]))) {
      patches.set(join(dirname(path), typeof patch === 'string' ? patch : (textIn(patch, ['path']) ?? '')), filename);
    }
    const inline = JSON.stringify([...PATCH_FIELDS, 'replacements'].map((field) => listIn(value, [field])));
    if (listIn(value, ['images']).length > 0 || SETS_IMAGE.test(inline)) listing.changingImages.push(filename);
  }

  await visit(root);
  for (const path of listing.files) {
    const kustomization = patches.get(path);
    if (kustomization === undefined) continue;
    passOver(path, 'it is a Kustomize patch, not a whole object');
    if (SETS_IMAGE.test(skimFile((await readInput(path, signal)).bytes))) listing.changingImages.push(kustomization);
  }
  return {
    ...listing,
    changingImages: unique(listing.changingImages),
    files: listing.files.filter((path) => !patches.has(path)),
  };
}
