import type { DeploymentFile } from '../files/deployment-file.js';
import { type FileOutcome, type PendingSpec, placeSpecs, prepareSpecs } from '../files/placing.js';
import { previousFinder, readPrevious } from '../files/previous.js';
import type { ImageAnswers, ImageSource } from '../image/source.js';
import { pullSecretCredentials } from '../sources/credentials/pull-secrets.js';
import { clientWithLastLogin, RegistryClient } from '../sources/registry/client.js';
import { resolveFrom, type ResolveOptions, type Sources } from '../sources/resolve.js';
import { cached, type Fields, groupBy, isList, unique } from '../util/data.js';
import { pauser } from '../util/pause.js';
import type { CallSettings } from './options.js';
import { resolveWith, usingSources } from './resolve.js';

export { DeploymentFile } from '../files/deployment-file.js';

/** Places files that have been read, with one batch of look-ups for all of them. Each outcome lists its own errors. */
export async function placeFiles(files: readonly DeploymentFile[], settings: CallSettings): Promise<FileOutcome[]> {
  const previousOf = previousFinder(await readPrevious(settings.previous, { ...settings, filename: 'previous' }));
  const pause = pauser(settings.signal);
  const planned = [];
  for (const file of files) planned.push({ file, specs: await prepareSpecs(file, settings, previousOf, pause) });
  const all = planned.flatMap(({ specs }) => specs);
  const answers = await usingSources(settings, (sources) => resolveSpecs(all, { ...settings, sources }));
  const outcomes = [];
  for (const { file, specs } of planned) {
    outcomes.push(await placeSpecs(file, specs, (pending) => answers.get(pending) ?? new Map(), pause));
  }
  return outcomes;
}

/** A pull secret serves only the pods that name it, so the specs with the same secrets are resolved together. */
async function resolveSpecs(
  specs: readonly PendingSpec[],
  settings: CallSettings & { sources: Sources },
): Promise<Map<PendingSpec, ImageAnswers>> {
  const groups = [...groupBy(specs, ({ secrets }) => JSON.stringify(secrets)).values()];
  const answersOf = new Map<PendingSpec, ImageAnswers>();
  const progressOf = sharedProgress(settings.onProgress);
  const resolved = groups.map(async (group) => {
    const sources = withPullSecrets(settings.sources, group[0]?.secrets ?? []);
    const resolve = (names: string[]): Promise<ImageAnswers> =>
      resolveFrom(sources, names, { ...settings, onProgress: progressOf(names) });
    const answers = await resolveWith(
      group.flatMap(({ uses }) => uses),
      settings,
      resolve,
    );
    for (const pending of group) answersOf.set(pending, answers);
  });
  await Promise.all(resolved);
  return answersOf;
}

/** Counts several batches as one. */
function sharedProgress(report: ResolveOptions['onProgress']): (names: string[]) => ResolveOptions['onProgress'] {
  let [done, total] = [0, 0];
  return (names) => {
    total += unique(names).length;
    return ({ image }) => report?.({ image, done: (done += 1), total });
  };
}

function withPullSecrets(sources: Sources, secrets: readonly Fields[]): Sources {
  if (secrets.length === 0) return sources;
  const provider = pullSecretCredentials(secrets);
  const clients = new Map<ImageSource, ImageSource>();
  // Adding a login makes a plain RegistryClient, which would lose a subclass's own `resolve`.
  const withLogin = (source: ImageSource): ImageSource =>
    source instanceof RegistryClient && source.resolve === RegistryClient.prototype.resolve
      ? cached(clients, source, () => clientWithLastLogin(source, provider))
      : source;
  return (image) => {
    const chosen = typeof sources === 'function' ? sources(image) : sources;
    return isList(chosen) ? chosen.map(withLogin) : chosen;
  };
}
