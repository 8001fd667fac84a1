import type { DeploymentFile } from '../files/deployment-file.js';
import type { Placeable } from '../files/located.js';
import { type FileOutcome, type PendingSpec, placeSpecs, prepareSpecs } from '../files/placing.js';
import { type FindPrevious, previousFinder, readPrevious } from '../files/previous.js';
import { withImpliedFields } from '../schedulers/detect.js';
import { pauser } from '../util/pause.js';
import { Batch } from './batch.js';
import type { CallSettings } from './options.js';

export { DeploymentFile } from '../files/deployment-file.js';

/** Places files that have been read, with one batch of look-ups for all of them. Each outcome lists its own errors. */
export async function placeFiles(files: readonly DeploymentFile[], given: CallSettings): Promise<FileOutcome[]> {
  const placeables = files.flatMap((file) => file.placeables);
  const batch = await Batch.open(given);
  await batch.learnCluster(placeables);
  const { settings } = batch;
  const previousOf = await findPrevious(placeables, batch);
  const pause = pauser(settings.signal);
  const planned = [];
  for (const file of files) {
    const specs = await prepareSpecs(file, settings, previousOf, pause);
    planned.push({ file, specs: specs.map((spec) => ({ ...spec, beside: file.objects })) });
  }
  const all = planned.flatMap(({ specs }) => specs);
  await batch.learnSecrets(all, batch.cluster ? files.flatMap((file) => file.objects) : []);
  const answers = await batch.resolve<PendingSpec>(all);
  const outcomes = [];
  for (const { file, specs } of planned) {
    const outcome = await placeSpecs(file, specs, (pending) => answers.get(pending) ?? new Map(), pause);
    outcomes.push({ ...outcome, errors: outcome.errors.map((error) => batch.explain(error)) });
  }
  outcomes[0]?.placed.warnings.unshift(...batch.warnings);
  return outcomes;
}

async function findPrevious(placeables: readonly Placeable[], { cluster, settings }: Batch): Promise<FindPrevious> {
  if (!cluster || settings.previous !== undefined)
    return previousFinder(await readPrevious(settings.previous, { ...settings, filename: 'previous' }));
  // A stack file does not say which stack it is deployed as, so its services are looked for among all.
  const inStack = previousFinder(placeables.some(({ foreign }) => foreign) ? await cluster.workloads(false) : []);
  const named = placeables.filter(({ foreign }) => !foreign);
  const live = await cluster.live(named.map(withImpliedFields));
  const liveOf = new Map(named.map((placeable, at) => [placeable, live[at]]));
  return (placeable) => (placeable.foreign ? inStack(placeable) : { previous: liveOf.get(placeable), warnings: [] });
}
