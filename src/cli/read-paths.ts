import { readdir, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import type { CallSettings } from '../api/options.js';
import { hasCode } from '../errors.js';
import type { DeploymentFile } from '../files/deployment-file.js';
import { isInTemplate } from '../files/yaml/syntax-error.js';
import { detectWithoutGuess, SCHEDULERS } from '../schedulers/detect.js';
import { compareText } from '../util/data.js';
import { canonicalPath } from '../util/disk.js';
import { skimFile } from '../util/saved-text.js';
import type { Configured } from './config.js';
import { displayName, fileError, type Input, readInput } from './input.js';
import { isKustomization, Kustomizations } from './kustomization.js';
import type { Report } from './report.js';
import { type CommandContext, CommandError, exitCodeFor, WRONG_USE } from './terminal.js';
import { type VariableFlags, withUnreadFile } from './variables.js';

const NO_DEPLOYMENT_FILE = 'it is no deployment file';
const PATCH = 'it is a Kustomize patch, not a whole object';
const TEMPLATE = 'it is a template. Place what is rendered from it';

export interface PathReading {
  folders: ReadonlySet<string>;
  flags: { previous?: string[]; verbose?: boolean };
  report: Report;
  context: CommandContext;
  /** Takes a file that the user named. */
  addNamed: (path: string) => Promise<void>;
  /** Reads a file of a folder, so that it can be told whether it is a deployment file. If so, `add` gets it. */
  read: (input: Input) => Promise<DeploymentFile>;
  add: (input: Input, file: DeploymentFile) => Promise<void> | void;
}

/**
 * Reads the files that were named, and the deployment files in the folders. A file that fails does not stop the others.
 * Gives the kustomizations among them.
 */
export async function readPaths(paths: readonly string[], reading: PathReading): Promise<Kustomizations> {
  const { folders, flags, report, context } = reading;
  const { signal, terminal } = context;
  const seen = new Set<string>();
  const isNew = async (path: string): Promise<boolean> => seen.size < seen.add(await canonicalPath(path)).size;
  const named = paths.filter((one) => !folders.has(one));
  const listings = new Map<string, string[]>();
  for (const folder of folders)
    await reporting(folder, reading, async () => void listings.set(folder, await listFolder(folder, reading)));
  const kustomizations = await Kustomizations.read([...named, ...[...listings.values()].flat()], signal);

  for (const path of named) {
    // A kustomization need not have a `kind`, and then it would be an unknown file.
    if (!(await isNew(path)) || (isKustomization(path) && paths.length > 1)) continue;
    await reporting(path, reading, () => reading.addNamed(path));
  }
  // A `--previous` file is often saved in the folder to deploy, and must not be placed itself.
  for (const path of flags.previous ?? []) await isNew(path);
  for (const [folder, files] of listings) {
    let others = 0;
    for (const path of files) {
      const isPatch = await kustomizations.isPatch(path);
      if (isPatch || isKustomization(path)) others += 1;
      if (isKustomization(path) || !(await isNew(path))) continue;
      if (isPatch) report.passedOver.push({ file: displayName(path), reason: PATCH });
      else
        await reporting(path, reading, async () => {
          if (!(await readFound(path, reading))) others += 1;
        });
    }
    // An overlay may have nothing of its own, and is still needed to check its base.
    if (others === files.length && !(paths.length > 1 && files.some(isKustomization)))
      report.fail(new CommandError(`${displayName(folder)} has no deployment file.`), displayName(folder));
  }
  for (const { file, reason } of report.passedOver) {
    if (flags.verbose ?? reason !== NO_DEPLOYMENT_FILE) terminal.note(`Passed over ${file}: ${reason}.`);
  }
  return kustomizations;
}

/** Whether the file is to be placed. */
async function readFound(path: string, { read, add, report, context }: PathReading): Promise<boolean> {
  let reason: string | undefined = NO_DEPLOYMENT_FILE;
  try {
    const input = await readInput(path, context.signal);
    // Only a deployment file has to be UTF-8, so the ASCII in a file decides whether it is one.
    const text = skimFile(input.bytes).replaceAll('\0', '');
    if (SCHEDULERS.some(({ files }) => files.mayMatch.test(text))) {
      const file = await read(input).catch(async (error: unknown) => {
        if (!whyPassedOver(await read({ ...input, bytes: Buffer.from(text) }), basename(path))) throw error;
      });
      if (file) reason = whyPassedOver(file, basename(path));
      if (file && !reason) await add(input, file);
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

const DATA_FILE = /\.(?:ya?ml|json)$/i;
/** The parts of a chart that only Helm can read. */
const CHART_PART = /^(?:templates|charts|ci|values.*)$/;

export async function foldersAmong(paths: readonly string[]): Promise<Set<string>> {
  const folders = new Set<string>();
  for (const path of paths)
    if (path !== '-' && (await stat(path).catch(() => undefined))?.isDirectory()) folders.add(path);
  return folders;
}

/** Lists the YAML and JSON files under a folder. No link is followed, so nothing outside it is read or written. */
async function listFolder(root: string, { report, context: { signal } }: PathReading): Promise<string[]> {
  const files: string[] = [];
  const passOver = (path: string, reason: string): unknown =>
    report.passedOver.push({ file: displayName(path), reason });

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
      else if (entry.isFile() && (DATA_FILE.test(name) || isKustomization(name))) files.push(path);
    }
  }

  async function noteLink(path: string): Promise<void> {
    if (DATA_FILE.test(basename(path)) || (await foldersAmong([path])).size > 0)
      passOver(path, 'it is a link. Name it to have it placed');
  }

  await visit(root);
  return files;
}

export async function readDeploymentFile(
  { path, bytes, filename }: Input,
  settings: CallSettings,
  flags: Configured<VariableFlags>,
): Promise<DeploymentFile> {
  const { DeploymentFile } = await import('../api/place-files.js');
  const variables = bytes.includes('$') ? await withUnreadFile(settings.variables, path, flags) : settings.variables;
  return DeploymentFile.readAll(bytes, { ...settings, variables, filename });
}
