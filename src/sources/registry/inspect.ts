import { hasCode, PlacementError, withNote } from '../../errors.js';
import type { ContentStore } from '../../image/content.js';
import { configDocument } from '../../image/manifest.js';
import { formatPlatform, type Platform } from '../../image/platform.js';
import { selectManifest } from '../../image/select.js';
import type { AbortOptions, ImageManifest, ResolvedImage } from '../../image/source.js';
import { readVerify } from '../../image/verify-option.js';
import { getIn, isFields, textIn } from '../../util/data.js';
import { listSome } from '../../util/text.js';
import { Children } from './children.js';
import type { Lookup } from './lookup.js';
import { answerFrom } from './resolve.js';

/**
 * Which platform of an image {@link RegistryClient.inspect} reads.
 * @group Tags and platforms
 */
export interface InspectOptions extends AbortOptions {
  /**
   * The platform, such as `linux/arm64`.
   * @defaultValue `linux/amd64` if the image has that, or else its first platform
   */
  platform?: string | Platform | undefined;
}

/**
 * What one platform of an image says about itself.
 * @group Tags and platforms
 */
export interface InspectedImage {
  /** The digest that the image's name points to, as `resolve` gives it. For an index, that is the index's own. */
  digest: string;
  /** The platform that was read. */
  platform: Platform;
  /** Its labels. */
  labels: Record<string, string>;
  /** When it was built, as the config writes it, such as `2026-03-01T12:00:00Z`. */
  created?: string;
  /** The whole config. Its own field `config` has `Env`, `Entrypoint` and the like. */
  config: Record<string, unknown>;
}

export async function inspectImage(lookup: Lookup, wanted: Platform | undefined): Promise<InspectedImage> {
  const answer = await answerFrom(lookup, readVerify({ verify: false }), '');
  const { digest = '' } = answer;
  const children = new Children(await lookup.forkForChildren(digest));
  let missing: PlacementError | undefined;
  for (const entry of entriesToTry(answer, wanted)) {
    const read = (store: ContentStore): Promise<Record<string, unknown>> =>
      configDocument(store, entry.digest ?? '', lookup.image);
    try {
      return describe(digest, entry.platform, await children.ask(lookup.signal, read));
    } catch (error) {
      // A partial copy lacks some entries.
      if (!hasCode(error, 'NOT_FOUND')) throw error;
      missing ??= withNote(error, `The index lists ${formatPlatform(entry.platform)}, but that entry is missing.`);
    }
  }
  const problem = `it has ${listSome(answer.platforms.map(formatPlatform), 16)}, and nothing for ${wanted ? formatPlatform(wanted) : ''}`;
  throw missing ?? new PlacementError('NO_COMMON_PLATFORM', `${problem}. Ask for one of those.`);
}

function entriesToTry(answer: ResolvedImage, wanted: Platform | undefined): ImageManifest[] {
  const best = selectManifest(answer, wanted ?? 'linux/amd64');
  const others = wanted ? [] : answer.manifests.filter((entry) => entry !== best);
  return best ? [best, ...others] : others;
}

function describe(digest: string, platform: Platform, config: Record<string, unknown>): InspectedImage {
  const given = getIn(config, ['config', 'Labels']);
  const labels = Object.entries(isFields(given) ? given : {}).filter(
    (label): label is [string, string] => typeof label[1] === 'string',
  );
  const created = textIn(config, ['created']);
  return { digest, platform, labels: Object.fromEntries(labels), ...(created && { created }), config };
}
