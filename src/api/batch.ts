import type { ClusterSession, SpecWithImages } from '../cluster/cluster.js';
import { invalidOption, isOutage, isRecoverable, PlacementError, type Warning, withNote } from '../errors.js';
import type { ImageAnswers } from '../image/source.js';
import type { ImageUse } from '../placement/identity.js';
import type { LocalBuild } from '../placement/settings.js';
import type { RuntimeClassLike } from '../schedulers/kubernetes/runtime-class.js';
import type { Scheduler } from '../schedulers/scheduler.js';
import { isLoginMistake } from '../sources/credentials/provider.js';
import { resolveFrom, type ResolveSettings, type ResolveOptions } from '../sources/resolve.js';
import { type Fields, groupBy, textIn, unique } from '../util/data.js';
import { listSome } from '../util/text.js';
import { withPullSecrets } from './logins.js';
import { type CallSettings, withNodes } from './options.js';
import { resolveWith, usingSources } from './resolve.js';

// All the I/O for the specs of one call: first the cluster is asked, and then the images are resolved.

/** One spec of a call. */
export interface BatchItem {
  scheduler: Scheduler;
  spec: unknown;
  uses: ImageUse[];
  /** The pull secrets that it names. */
  secrets: Fields[];
}

export class Batch {
  readonly #localBuilds = new Map<string, LocalBuild>();

  private constructor(
    public settings: CallSettings,
    readonly cluster: ClusterSession | undefined,
  ) {
    if (cluster) this.settings = { ...settings, localBuilds: this.#localBuilds };
  }

  static async open(settings: CallSettings): Promise<Batch> {
    return new Batch(settings, await settings.cluster?.open(settings.signal));
  }

  /** About what the cluster did not let us read. */
  get warnings(): Warning[] {
    return this.cluster?.warnings() ?? [];
  }

  /** Asks the cluster for the nodes and the RuntimeClasses, unless the caller has passed them. */
  async learnCluster(items: readonly Pick<BatchItem, 'scheduler' | 'uses'>[], isAudit = false): Promise<void> {
    const { cluster, settings } = this;
    if (!cluster) return;
    const other = items.find(({ scheduler }) => scheduler.name !== cluster.scheduler.name)?.scheduler;
    if (other)
      throw invalidOption(`\`cluster\` is for ${cluster.scheduler.name}, but a spec is for ${other.name}.`, [
        'cluster',
      ]);
    const needsClasses =
      settings.runtimeClasses.length === 0 && (isAudit || items.some(({ uses }) => uses.some((use) => use.hasRuntime)));
    const [nodes, classes = settings.runtimeClasses] = await Promise.all([
      settings.nodes ?? (items.length > 0 ? cluster.nodes() : undefined),
      needsClasses ? cluster.runtimeClasses?.() : undefined,
    ]);
    this.settings = withNodes({ ...settings, runtimeClasses: classes as RuntimeClassLike[] }, nodes);
  }

  /** Gives each item the pull secrets that the cluster has for it. Those among `deployed` replace the cluster's. */
  async learnSecrets(
    items: readonly (SpecWithImages & Pick<BatchItem, 'secrets'>)[],
    deployed: readonly unknown[],
  ): Promise<void> {
    const secrets = await this.cluster?.pullSecrets?.(items, deployed);
    for (const [at, item] of items.entries()) item.secrets = secrets?.[at] ?? item.secrets;
  }

  /** A pull secret serves only the pods that name it, so the items with the same secrets are resolved together. */
  resolve<T extends Pick<BatchItem, 'uses' | 'secrets'>>(items: readonly T[]): Promise<Map<T, ImageAnswers>> {
    const { settings } = this;
    const groups = [...groupBy(items, ({ secrets }) => secretsKey(secrets)).values()];
    const progressOf = sharedProgress(settings.onProgress);
    return usingSources(settings, async (given) => {
      const resolved = groups.map(async (group) => {
        const sources = withPullSecrets(given, group[0]?.secrets ?? []);
        const resolve = (names: string[], commands: ResolveSettings['commands']): Promise<ImageAnswers> =>
          resolveFrom(sources, names, { ...settings, commands, onProgress: progressOf(names) });
        const answers = await resolveWith(
          group.flatMap(({ uses }) => uses),
          settings,
          resolve,
        );
        await this.#findLocalBuilds(answers);
        return group.map((item): [T, ImageAnswers] => [item, answers]);
      });
      return new Map((await Promise.all(resolved)).flat());
    });
  }

  async #findLocalBuilds(answers: ImageAnswers): Promise<void> {
    const { cluster } = this;
    if (!cluster?.localBuild) return;
    const find = async ([image, answer]: [string, unknown]): Promise<void> => {
      const mayBeLocal = answer instanceof PlacementError && isRecoverable(answer) && !isLoginMistake(answer);
      const build = mayBeLocal ? await cluster.localBuild?.(image) : undefined;
      if (build) this.#localBuilds.set(image, build);
    };
    await Promise.all([...answers].map(find));
  }

  /** Adds likely causes and next steps to an error's message. A failed call returns no warnings that could give them. */
  explain(error: PlacementError): PlacementError {
    const secrets = error.code === 'DENIED' ? (this.cluster?.missingSecrets?.(error.image ?? '') ?? []) : [];
    const notes = [
      ...(secrets.length > 0 ? [`The cluster has no pull secret ${listSome(secrets)}.`] : []),
      ...(isRecoverable(error) ? this.warnings.map(({ message }) => message) : []),
      ...(isOutage(error) && !this.settings.fallback ? ['To place it anyway, give `fallback`.'] : []),
    ];
    return notes.length > 0 ? withNote(error, notes.join(' ')) : error;
  }
}

/** Many namespaces may have a copy of one Secret. Its name counts, because errors show it. */
export function secretsKey(secrets: readonly Fields[]): string {
  return JSON.stringify(secrets.map((one) => [textIn(one, ['metadata', 'name']), one.type, one.data, one.stringData]));
}

/** Counts several batches as one. */
function sharedProgress(report: ResolveOptions['onProgress']): (names: string[]) => ResolveOptions['onProgress'] {
  let [done, total] = [0, 0];
  return (names) => {
    total += unique(names).length;
    return ({ image }) => report?.({ image, done: (done += 1), total });
  };
}
