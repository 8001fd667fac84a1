import type { CallSettings } from '../api/options.js';
import { type ClusterFile, readClusterFile, withImagesExpanded } from '../files/cluster-file.js';
import type { DeploymentFile } from '../files/deployment-file.js';
import { lineOf, locateWarning } from '../files/located.js';
import { groupBy, uniqueBy } from '../util/data.js';
import type { Configured } from './config.js';
import { describeLocation, type Location } from './formats.js';
import { type Input, MAX_LISTING_MIB, readInput } from './input.js';
import { foldersAmong, readDeploymentFile, readPaths } from './read-paths.js';
import type { Report } from './report.js';
import type { CommandContext } from './terminal.js';
import { type VariableFlags, withUnreadFile } from './variables.js';

// Reads the files and folders that `audit` is given.

export interface AuditedFiles {
  objects: (Location & { object: unknown })[];
  /** One of them is a stack file. */
  isTranslated: boolean;
}

export async function readAuditedFiles(
  paths: readonly string[],
  flags: Configured<VariableFlags> & { verbose?: boolean },
  { settings, report, context }: { settings: CallSettings; report: Report; context: CommandContext },
): Promise<AuditedFiles> {
  const files: (ClusterFile & { filename: string })[] = [];
  const found: { path: string; placeables: DeploymentFile['placeables'] }[] = [];
  async function add({ path, bytes, filename }: Input): Promise<void> {
    const variables = await withUnreadFile(settings.variables, path, flags);
    const file = await readClusterFile(bytes, { ...settings, variables, filename }, { withLines: true });
    report.warn(file.warnings, filename);
    files.push({ ...file, filename });
  }
  const kustomizations = await readPaths(paths, {
    folders: await foldersAmong(paths),
    flags,
    report,
    context,
    addNamed: async (path) => add(await readInput(path, context.signal, { maxMiB: MAX_LISTING_MIB })),
    read: (input) => readDeploymentFile(input, settings, flags),
    add(input, { placeables }) {
      found.push({ path: input.path, placeables });
      return add(input);
    },
  });

  // What is deployed is what the kustomizations build, with their images and patches.
  const builds = groupBy(await kustomizations.build(found), ({ placeable }) =>
    describeLocation({ file: placeable.source.filename, line: lineOf(placeable) }),
  );
  const objects = files.flatMap(({ objects: own, lines, filename: file }) =>
    own.flatMap((object, at) => {
      const location = { file, line: lines[at] };
      const built = builds.get(describeLocation(location))?.filter(({ placeable }) => !placeable.foreign) ?? [];
      const { placeable, doubtedBy } = built.find((one) => one.doubtedBy) ?? {};
      if (placeable) {
        const message = `${doubtedBy} may replace its images, in a way that cannot be checked. Audit what Kustomize builds.`;
        report.warn([locateWarning(placeable, { code: 'NOT_AUDITED', message })], file);
        context.markFailed();
      }
      if (built.every(({ transforms }) => transforms.length === 0)) return { ...location, object };
      return uniqueBy(built, (one) => JSON.stringify(one.object)).map((one) => ({
        ...location,
        object: withImagesExpanded(one.object, { ...settings, filename: file }),
      }));
    }),
  );
  return { objects, isTranslated: files.some(({ isTranslated }) => isTranslated) };
}
