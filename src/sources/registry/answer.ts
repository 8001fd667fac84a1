import { platformsOf, type ResolvedImage } from '../../image/source.js';
import type { VerifySettings } from '../../image/verify-option.js';
import { flawWarnings } from '../../image/walk.js';
import { needsChecking, verifyImage } from '../verify/verify.js';
import { RegistryContent } from './image-content.js';
import type { Lookup } from './lookup.js';
import { resolveImage } from './resolve.js';

/** Resolves an image, and verifies it as far as the settings or its route call for. */
export async function answerFrom(lookup: Lookup, given: VerifySettings, source: string): Promise<ResolvedImage> {
  const { image, signal } = lookup;
  // A mirror often holds only the platforms that somebody has pulled or copied, and here the registry is not asked for the rest.
  const hasNoOrigin = lookup.endpoints.every(({ isMirror }) => isMirror);
  const settings = given.level === undefined && hasNoOrigin ? { ...given, level: 'present' as const } : given;
  const isAbsent = async (digest: string): Promise<boolean> =>
    !(await new RegistryContent(await lookup.forkForChildren(digest)).isPresent({ digest }, signal));

  const resolution = await resolveImage(lookup, settings.level ? isAbsent : undefined);
  const { digest, kind, manifests, flaws } = resolution.answer;
  const answer: ResolvedImage = {
    reference: image,
    digest,
    kind,
    platforms: platformsOf(manifests),
    manifests,
    freshness: resolution.outage ? 'stale' : 'live',
    source,
    warnings: [...resolution.warnings, ...flawWarnings(flaws, image)],
  };
  if (!needsChecking(answer, settings)) return answer;
  const context = new RegistryContent(await lookup.forkForChildren(digest), resolution);
  return verifyImage(answer, context, settings, signal);
}
