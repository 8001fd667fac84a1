import * as v from 'valibot';
import { hasCode, PlacementError } from '../../errors.js';
import { storedFindingSchema } from '../../image/finding.js';
import { configPlatform } from '../../image/manifest.js';
import { isPulledBy, type PlatformSet, type RunRules } from '../../image/platform-set.js';
import { formatPlatform } from '../../image/platform.js';
import { type ImageManifest, platformsOf, type ResolvedImage } from '../../image/source.js';
import { usablePlatforms } from '../../image/verified.js';
import type { VerifyLevel, VerifySettings } from '../../image/verify-option.js';
import { Deadline, type Signal } from '../../util/abort.js';
import { Budget } from './budget.js';
import { cannotCheck, readEntry, type VerifyContext } from './content.js';
import { findingWarnings } from './report.js';

// Checks an answer against what its source really holds. docs/verifying.md has the rules.

const MAX_ENTRIES = 256;
// The widest rules, since a source does not know how the image will be run.
const ANY_RUNTIME: RunRules = { isolation: 'hyperv', allow32BitOn64Bit: true };
const storedVersionSchema = v.object({ osVersion: v.exactOptional(v.string()) });

/** The key under which a finding about an entry's programs is stored. The same manifest may have several labels. */
export function programKey({ platform, digest }: ImageManifest, kind: ResolvedImage['kind']): string | undefined {
  return digest && `program ${kind} ${platform.architecture} ${digest}`;
}

/** Whether `verifyImage` has anything to do. */
export function needsChecking(answer: ResolvedImage, { level }: VerifySettings): boolean {
  return (
    Boolean(level) || answer.manifests.some((entry) => entry.finding ?? (answer.kind === 'index' && lacksBuild(entry)))
  );
}

/** Gives the answer with its findings. It may have no platform left. Even with no level, it reads missing Windows builds. */
export async function verifyImage(
  answer: ResolvedImage,
  context: VerifyContext,
  settings: VerifySettings,
  signal: Signal | undefined,
): Promise<ResolvedImage> {
  if (!needsChecking(answer, settings)) return answer;
  const { reference: image, kind, platforms } = answer;
  const { level, timeoutMs } = settings;
  const manifests = answer.manifests.map((entry) => ({ ...entry }));
  const listed = new Set(platforms.map(formatPlatform));
  const offered = manifests.filter(({ platform }) => listed.has(formatPlatform(platform)));

  const deadline = new Deadline(timeoutMs);
  const check = new ImageCheck(answer, context, settings, deadline);
  const tooSlow = (): Error =>
    new PlacementError('TIMEOUT', `it took more than ${timeoutMs} ms. Raise \`verify.timeoutMs\`.`);
  const wanted = level ? entriesToCheck(manifests, kind, settings.ranges) : [];
  try {
    await deadline.run(tooSlow, signal, () => check.run(wanted, kind === 'index' ? offered.filter(lacksBuild) : []));
  } catch (error) {
    signal?.throwIfAborted();
    check.giveUp(error);
  } finally {
    deadline.abort(null);
  }

  const checked = manifests.map((entry) => ({ ...entry }));
  const usable = usablePlatforms(offered, context.offersAbsent);
  const verified = level && check.completedLevel(wanted);
  const warnings = [...answer.warnings, ...findingWarnings(checked, image)];
  return { ...answer, platforms: usable, manifests: checked, warnings, ...(verified && { verified }) };
}

/** `docker manifest create` used to drop the version, and Windows runs an image only on certain builds: docker/cli#2722. */
function lacksBuild({ platform }: ImageManifest): boolean {
  return platform.os === 'windows' && !platform.osVersion;
}

function entriesToCheck(
  all: ImageManifest[],
  kind: ResolvedImage['kind'],
  ranges: PlatformSet | undefined,
): ImageManifest[] {
  if (kind !== 'index' || !ranges || all.length > MAX_ENTRIES) return all;
  const platforms = platformsOf(all);
  const pulled = all.filter(({ platform }) => isPulledBy(ranges, platform, platforms, ANY_RUNTIME));
  // An answer must not count as verified when nothing was checked.
  return pulled.length > 0 ? pulled : all;
}

/** The steps of one image's check. Each writes what it finds into the entry, so that a timeout loses nothing. */
class ImageCheck {
  readonly #open = new Set<ImageManifest>();

  constructor(
    private readonly answer: ResolvedImage,
    private readonly context: VerifyContext,
    private readonly settings: VerifySettings,
    private readonly deadline: Deadline,
  ) {}

  async run(wanted: readonly ImageManifest[], withoutBuild: readonly ImageManifest[]): Promise<void> {
    for (const entry of [...wanted, ...withoutBuild]) this.#open.add(entry);
    if (this.#open.size > MAX_ENTRIES) throw cannotCheck(`its index has more than ${MAX_ENTRIES} entries`);
    const hasProgram = (entry: ImageManifest): boolean =>
      this.settings.level === 'content' && entry.platform.os === 'linux' && wanted.includes(entry);

    const first = [...this.#open].map((entry) =>
      this.#step(entry, async () => {
        if (wanted.includes(entry) && this.#asksPresence) await this.#checkPresence(entry);
        if (!entry.finding && withoutBuild.includes(entry)) await this.#readBuild(entry);
        if (!entry.finding && hasProgram(entry)) await this.#recallProgram(entry);
        if (entry.finding ?? !hasProgram(entry)) this.#open.delete(entry);
      }),
    );
    await Promise.all(first);
    if (this.#open.size > 0)
      await this.context.queue.run(this.context.origin, this.deadline, () => this.#readPrograms());
  }

  /** Marks each entry that has no verdict yet. A wrong digest, or a bug, ends the call instead. */
  giveUp(error: unknown, entries: Iterable<ImageManifest> = this.#open): void {
    if (!(error instanceof PlacementError) || error.code === 'DIGEST_MISMATCH') throw error;
    for (const entry of entries) {
      const reason =
        lacksBuild(entry) && entry.present !== false
          ? `its index gives no Windows build, and its config could not be read: ${error.message}`
          : error.message;
      entry.finding = { verdict: 'unfinished', reason };
      this.#open.delete(entry);
    }
  }

  completedLevel(wanted: readonly ImageManifest[]): VerifyLevel | undefined {
    if (this.#asksPresence && wanted.some(({ present }) => present === undefined)) return undefined;
    const isOpen = wanted.some(({ finding }) => finding?.verdict === 'unfinished' || finding?.verdict === 'unknown');
    return this.settings.level === 'content' && !isOpen ? 'content' : 'present';
  }

  /** A single manifest has just been read, unless it came from a cache. */
  get #asksPresence(): boolean {
    return this.answer.kind === 'index' || this.context.isFromCache === true;
  }

  async #step(entry: ImageManifest, work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      this.deadline.throwIfAborted();
      this.giveUp(error, [entry]);
    }
  }

  async #checkPresence(entry: ImageManifest): Promise<void> {
    entry.present = await this.context.isPresent(entry, this.deadline);
    if (!entry.present) entry.finding = { verdict: 'absent' };
  }

  async #readBuild(entry: ImageManifest): Promise<void> {
    const key = `windows ${entry.digest ?? ''}`;
    let stored = await this.context.recall(key, storedVersionSchema);
    if (!stored) {
      const { config } = await readEntry(this.context, entry, this.answer.reference, this.deadline);
      const { os, osVersion } = configPlatform(config, true, this.answer.reference) ?? {};
      stored = os === 'windows' && osVersion ? { osVersion } : {};
      await this.context.remember(key, stored);
    }
    if (stored.osVersion)
      Object.assign(entry, { platform: { ...entry.platform, ...stored }, osVersionFromConfig: true });
  }

  async #recallProgram(entry: ImageManifest): Promise<void> {
    const key = programKey(entry, this.answer.kind);
    const finding = key && (await this.context.recall(key, storedFindingSchema));
    if (finding) entry.finding = finding;
  }

  /** One entry after another, so that the byte limit leaves the last ones unfinished and not all of them. */
  async #readPrograms(): Promise<void> {
    // Loaded on first use, since only this level needs the tar, gzip and zstd code.
    const { checkProgram } = await import('./program.js');
    const { answer, context, deadline } = this;
    const budget = new Budget(answer.reference, this.settings);
    const check = { image: answer.reference, isSingle: answer.kind !== 'index', context, budget, deadline };
    for (const entry of this.#open) {
      try {
        // Another tag of the same image may have been checked while this one waited.
        await this.#recallProgram(entry);
        if (!entry.finding) {
          entry.finding = await checkProgram(entry, check);
          const key = programKey(entry, answer.kind);
          if (key) await context.remember(key, entry.finding);
        }
        this.#open.delete(entry);
      } catch (error) {
        // A source that is silent or refusing would treat the next entry no better.
        if (deadline.aborted || hasCode(error, 'TIMEOUT') || hasCode(error, 'RATE_LIMITED')) throw error;
        this.giveUp(error, [entry]);
      }
    }
  }
}
