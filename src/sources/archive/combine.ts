import { PlacementError } from '../../errors.js';
import { formatPlatform } from '../../image/platform.js';
import type { ImageManifest, ResolvedImage } from '../../image/source.js';
import { answerIn, unusableImage, usablePlatforms } from '../../image/verified.js';
import { unique, uniqueBy } from '../../util/data.js';
import { findingWarnings } from '../verify/report.js';
import { NotListed } from './archive-error.js';
import { type ArchiveSource, LIST_IMAGES } from './listable.js';

/** Makes one source of several archives. Each platform of an image comes from the first that holds it. */
export function combineArchives(archives: readonly ArchiveSource[], name: string, declared: boolean): ArchiveSource {
  return {
    name,
    async resolve(image, options) {
      const outcomes = await Promise.allSettled(archives.map((archive) => archive.resolve(image, options)));
      const answers: ResolvedImage[] = [];
      const misses: string[] = [];
      for (const outcome of outcomes) {
        const found: unknown = outcome.status === 'fulfilled' ? outcome.value : outcome.reason;
        const answer =
          outcome.status === 'fulfilled' ? outcome.value : found instanceof PlacementError && answerIn(found);
        if (answer) answers.push(answer);
        else if (found instanceof NotListed) misses.push(found.message);
        // Going on without an archive that cannot be read would drop its platforms unseen.
        else throw found;
      }
      const [first] = answers;
      if (!first) throw new PlacementError('NOT_FOUND', misses.join(' '), { image });
      const combined = { ...combine(first, answers, declared), source: name };
      if (combined.platforms.length === 0) throw unusableImage(combined, image);
      return combined;
    },
    [LIST_IMAGES]: async (options) =>
      unique((await Promise.all(archives.map((archive) => archive[LIST_IMAGES](options)))).flat()),
  };
}

function combine(first: ResolvedImage, answers: readonly ResolvedImage[], declared: boolean): ResolvedImage {
  const { reference, freshness, source } = first;
  const keyOf = ({ platform }: ImageManifest): string => formatPlatform(platform);
  const all = answers.flatMap(({ manifests }) => manifests);
  const held = uniqueBy(
    all.filter(({ present }) => present),
    keyOf,
  );
  const manifests = uniqueBy(all, keyOf).map((entry) => held.find((one) => keyOf(one) === keyOf(entry)) ?? entry);
  const platforms = usablePlatforms(
    manifests.filter(({ present }) => declared || present),
    declared,
  );

  // What one archive lacks, another may hold. So the warnings about entries are made anew.
  const ofEntries = new Set(
    answers.flatMap((one) => findingWarnings(one.manifests, reference)).map(({ message }) => message),
  );
  const others = answers.flatMap(({ warnings }) => warnings).filter(({ message }) => !ofEntries.has(message));
  const warnings = uniqueBy([...others, ...findingWarnings(manifests, reference)], ({ message }) => message);

  const digest = answers.every((one) => one.digest === first.digest) && first.digest;
  const kind = manifests.length > 1 ? 'index' : first.kind;
  const levels = answers.map(({ verified }) => verified);
  const verified = !levels.includes(undefined) && (levels.includes('present') ? 'present' : 'content');
  return {
    reference,
    ...(digest && { digest }),
    kind,
    platforms,
    manifests,
    freshness,
    source,
    warnings,
    ...(verified && { verified }),
  };
}
