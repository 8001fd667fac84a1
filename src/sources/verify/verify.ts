import * as v from 'valibot';
import { hasCode, PlacementError, type Warning, type WarningCode } from '../../errors.js';
import { type Finding, isUnusable, mislabelFact, storedFindingSchema } from '../../image/finding.js';
import { configPlatform } from '../../image/manifest.js';
import { isPulledBy, type PlatformSet, type RunRules } from '../../image/platform-set.js';
import { formatPlatform } from '../../image/platform.js';
import {
  type ImageManifest,
  platformsOf,
  type ResolvedImage,
  SHARED_OPTION_NAMES,
  type SourceOptions,
} from '../../image/source.js';
import { usablePlatforms } from '../../image/verified.js';
import { readVerify, type VerifyLevel, type VerifySettings } from '../../image/verify-option.js';
import { Deadline, type Signal } from '../../util/abort.js';
import { cached, isFields, unique } from '../../util/data.js';
import { anything, optionsObject, readOption, satisfying, signalOption } from '../../util/options.js';
import { printable } from '../../util/text.js';
import { cannotCheck, readEntry, type VerifyContext } from './context.js';

// Checks an answer against what its source really holds. docs/verifying.md has the rules.

export const MAX_ENTRIES = 256;
// A source does not know how the image will be run, so assume the rules that admit the most entries.
const ANY_RUNTIME: RunRules = { isolation: 'hyperv', allow32BitOn64Bit: true };
const storedVersionSchema = v.object({ osVersion: v.exactOptional(v.string()) });

const sourceOptionsSchema = v.optional(
  v.pipe(
    satisfying<unknown>((value) => isFields(value) && !(value instanceof AbortSignal), 'an object, such as { signal }'),
    // `readVerify` checks the other values that a source uses.
    optionsObject({ ...v.entriesFromList(SHARED_OPTION_NAMES, anything), signal: signalOption }),
  ),
);

/** Checks the options of a source's `resolve`. */
export function readSourceOptions(options: SourceOptions | undefined): {
  signal: AbortSignal | undefined;
  settings: VerifySettings;
} {
  return { signal: readOption(sourceOptionsSchema, options)?.signal, settings: readVerify(options) };
}

/** The key of a stored verdict. It includes the architecture, since an index may list one manifest under several. */
export function programKey({ platform, digest }: ImageManifest, kind: ResolvedImage['kind']): string | undefined {
  return digest && `program ${kind} ${platform.architecture} ${digest}`;
}

/** Whether `verifyImage` has anything to do. */
export function needsChecking(answer: ResolvedImage, { level }: VerifySettings): boolean {
  return (
    Boolean(level) || answer.manifests.some((entry) => entry.finding ?? (answer.kind === 'index' && lacksBuild(entry)))
  );
}

/**
 * Adds findings to an answer, which may leave it with no platform. It fills in missing Windows builds even with no
 * level.
 */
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
    check.markUnfinished(error);
  } finally {
    deadline.abort(null);
  }

  const checked = manifests.map((entry) => ({ ...entry }));
  const usable = usablePlatforms(offered, context.offersAbsent);
  const verified = level && check.completedLevel(wanted);
  const warnings = [...answer.warnings, ...findingWarnings(checked, image)];
  return { ...answer, platforms: usable, manifests: checked, warnings, ...(verified && { verified }) };
}

/**
 * Older `docker manifest create` dropped `os.version`, which decides the Windows nodes that can run it:
 * docker/cli#2722.
 */
function lacksBuild({ platform }: ImageManifest): boolean {
  return platform.os === 'windows' && !platform.osVersion;
}

function entriesToCheck(
  all: ImageManifest[],
  kind: ResolvedImage['kind'],
  ranges: PlatformSet | undefined,
): ImageManifest[] {
  const pulled = kind === 'index' ? pulledEntries(all, ranges) : all;
  // An answer must not count as verified when nothing was checked.
  return pulled.length > 0 ? pulled : all;
}

/** The entries of an index that these nodes would pull. An index that is too long to check is not sifted. */
export function pulledEntries(all: readonly ImageManifest[], ranges: PlatformSet | undefined): ImageManifest[] {
  if (!ranges || all.length > MAX_ENTRIES) return [...all];
  const platforms = platformsOf(all);
  return all.filter(({ platform }) => isPulledBy(ranges, platform, platforms, ANY_RUNTIME));
}

/**
 * The check of one image. Each step writes its result into the entry, so that a timeout keeps what was found so far.
 */
class ImageCheck {
  readonly #pending = new Set<ImageManifest>();

  constructor(
    private readonly answer: ResolvedImage,
    private readonly context: VerifyContext,
    private readonly settings: VerifySettings,
    private readonly deadline: Deadline,
  ) {}

  async run(wanted: readonly ImageManifest[], withoutBuild: readonly ImageManifest[]): Promise<void> {
    for (const entry of [...wanted, ...withoutBuild]) this.#pending.add(entry);
    if (this.#pending.size > MAX_ENTRIES) throw cannotCheck(`its index has more than ${MAX_ENTRIES} entries`);
    const hasProgram = (entry: ImageManifest): boolean =>
      this.settings.level === 'content' && entry.platform.os === 'linux' && wanted.includes(entry);

    const first = [...this.#pending].map((entry) =>
      this.#step(entry, async () => {
        if (wanted.includes(entry) && this.#asksPresence) await this.#checkPresence(entry);
        if (!isUnusable(entry.finding) && withoutBuild.includes(entry)) await this.#readBuild(entry);
        if (!entry.finding && hasProgram(entry)) await this.#recallProgram(entry);
        if (entry.finding ?? !hasProgram(entry)) this.#pending.delete(entry);
      }),
    );
    await Promise.all(first);
    if (this.#pending.size > 0)
      await this.context.queue.run(this.context.origin, this.deadline, () => this.#readPrograms());
  }

  /** Marks the entries that have no verdict yet. A digest mismatch or a bug is thrown instead. */
  markUnfinished(error: unknown, entries: Iterable<ImageManifest> = this.#pending): void {
    if (!(error instanceof PlacementError) || error.code === 'DIGEST_MISMATCH') throw error;
    for (const entry of entries) {
      const reason =
        lacksBuild(entry) && entry.present !== false
          ? `its index gives no Windows build, and its config could not be read: ${error.message}`
          : error.message;
      entry.finding = { verdict: 'unfinished', reason };
      this.#pending.delete(entry);
    }
  }

  completedLevel(wanted: readonly ImageManifest[]): VerifyLevel | undefined {
    if (this.#asksPresence && wanted.some(({ present }) => present === undefined)) return undefined;
    const isUndecided = wanted.some(
      ({ finding }) => finding?.verdict === 'unfinished' || finding?.verdict === 'unknown',
    );
    return this.settings.level === 'content' && !isUndecided ? 'content' : 'present';
  }

  /** A single manifest needs no presence check, since resolving has just read it, unless it came from a cache. */
  get #asksPresence(): boolean {
    return this.answer.kind === 'index' || this.context.isFromCache === true;
  }

  async #step(entry: ImageManifest, work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      this.deadline.throwIfAborted();
      this.markUnfinished(error, [entry]);
    }
  }

  async #checkPresence(entry: ImageManifest): Promise<void> {
    entry.present = await this.context.isPresent(entry, this.deadline);
    if (!entry.present) entry.finding ??= { verdict: 'absent' };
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

  /** Reads one entry at a time, so that the byte limit leaves only the last entries unfinished. */
  async #readPrograms(): Promise<void> {
    // Loaded on first use, since only this level needs the tar, gzip and zstd code.
    const { programChecker } = await import('./program.js');
    const { answer, context, deadline } = this;
    const checkProgram = programChecker(answer, context, this.settings, deadline);
    for (const entry of this.#pending) {
      try {
        // Another tag of the same image may have been checked while this one waited.
        await this.#recallProgram(entry);
        if (!entry.finding) {
          entry.finding = await checkProgram(entry);
          const key = programKey(entry, answer.kind);
          if (key) await context.remember(key, entry.finding);
        }
        this.#pending.delete(entry);
      } catch (error) {
        // After a timeout or rate limit, skip the remaining platforms.
        if (deadline.aborted || hasCode(error, 'TIMEOUT') || hasCode(error, 'RATE_LIMITED')) throw error;
        this.markUnfinished(error, [entry]);
      }
    }
  }
}

/** The warnings for what was found in an image's entries. */
export function findingWarnings(manifests: readonly ImageManifest[], image: string): Warning[] {
  const warnings: Warning[] = [];
  const warn = (code: WarningCode, text: string): unknown =>
    warnings.push({ code, message: `${image} ${text}`, image });
  const unverified = new Map<string, string[]>();
  for (const { platform, digest = '', finding } of manifests) {
    if (!finding) continue;
    const name = formatPlatform(platform);
    const { verdict, configPlatform, reason = '' } = finding;
    if (verdict === 'absent') {
      const missing = `its manifest ${digest} is missing, so those nodes cannot pull it. Push or copy the whole image again`;
      warn('PLATFORM_ABSENT', `lists ${name}, but ${reason || missing}.`);
    } else if (verdict === 'wrong' || verdict === 'suspect') {
      warn('PLATFORM_MISLABELLED', mislabelMessage(name, finding));
    } else if (verdict === 'unknown' || (verdict === 'unfinished' && reason))
      cached(unverified, reason, () => []).push(name);
    if (configPlatform) {
      warn(
        'PLATFORM_MISLABELLED',
        `lists ${name}, but that entry's config says ${printable(configPlatform)}, and its real program is not known. Check how it was built.`,
      );
    }
  }
  for (const [reason, names] of unverified) {
    warn(
      'UNVERIFIED',
      `could not be verified for ${unique(names).join(', ')}: ${printable(reason, 2000).replace(/\.$/, '')}.`,
    );
  }
  return warnings;
}

function mislabelMessage(label: string, finding: Finding): string {
  const { verdict, runsOn, reason = '' } = finding;
  const fact = mislabelFact(label, finding);
  if (verdict === 'suspect')
    return `${fact} That is no proof that it fails, as ${printable(reason)}. Check how it was built.`;
  const effect = runsOn ? `It runs on linux/${runsOn} instead.` : 'Those nodes would fail with "exec format error".';
  return `${fact} ${effect} Rebuild it, or give its true platforms in \`overrides\`.`;
}
