import { basename } from 'node:path';
import { hasCode, type Warning } from '../errors.js';
import { mayBeDeploymentFile, NO_DEPLOYMENT_FILE, whyPassedOver } from '../files/recognise.js';
import { canonicalPath } from '../util/atomic-write.js';
import { skimFile } from '../util/saved-text.js';
import { listFolder } from './folders.js';
import { displayName, readInput } from './input.js';
import type { Placing, PlacingFlags } from './placing.js';
import type { Report } from './report.js';
import { type CommandContext, CommandError, exitCodeFor, WRONG_USE } from './terminal.js';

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
    if (mayBeDeploymentFile(text)) {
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
