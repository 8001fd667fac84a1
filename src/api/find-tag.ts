import * as v from 'valibot';
import { hasCode, invalidOption, PlacementError, type Warning } from '../errors.js';
import { fleetRanges } from '../image/fleet.js';
import { describeRanges, intersect, type PlatformSet } from '../image/platform-set.js';
import { isTag, parseReference, splitReference } from '../image/reference.js';
import type { ImageAnswer } from '../image/source.js';
import { faultMessages } from '../image/verified.js';
import { hasVersion, isOlder, sameShapeNewestFirst } from '../image/tag-shape.js';
import { memberNames } from '../nodes/verdict.js';
import { currentAnswer, rangesOfImage, runsOn } from '../placement/fit.js';
import { SCHEDULERS } from '../schedulers/detect.js';
import { membersWithNodes } from '../schedulers/known-nodes.js';
import type { PlacementOptions } from '../schedulers/options.js';
import { RegistryClient, tagListFrom } from '../sources/registry/client.js';
import { resolveFrom, type Sources, sourcesFor } from '../sources/resolve.js';
import { unique } from '../util/data.js';
import { satisfying, wholeNumberFrom } from '../util/options.js';
import { printable } from '../util/text.js';
import { type CallOptions, type CallSettings, optionsReader, withNodes } from './options.js';
import { usingSources } from './resolve.js';

/**
 * Options of {@link findTag}. Say where the image must run with `cluster`, `nodes`, `fleet` or `platforms`.
 * @group Tags and platforms
 */
export interface FindTagOptions
  extends
    CallOptions,
    Pick<PlacementOptions, 'fleet' | 'platforms' | 'nodes' | 'overrides' | 'allow32BitOn64Bit' | 'windows'> {
  /**
   * The tags to try, best first, as your own version policy gives them. Nothing is listed then.
   * @defaultValue the repository's tags that have the shape of the image's, newest first
   */
  candidates?: readonly string[] | undefined;
  /**
   * The most tags to try. Each try is a request that a registry may count as a pull.
   * @defaultValue `10`
   */
  maxTries?: number | undefined;
}

/**
 * What {@link findTag} found.
 * @group Tags and platforms
 */
export interface FoundTag {
  /** The image with the best tag that fits, and no digest. Absent if none of the tags that were tried fits. */
  image?: string;
  /** The digest that this tag had when it was checked. */
  digest?: string;
  /** The better tags that do not fit, best first. */
  passedOver: {
    /** The tag alone. */
    tag: string;
    /** Why it does not fit, for people. */
    reason: string;
  }[];
  /** What the person deploying should know, if anything. `OLDER_TAG` says that `image` would be a downgrade. */
  warnings?: Warning[];
}

const DEFAULT_TRIES = 10;

const readFindOptions = optionsReader({
  candidates: v.optional(v.array(satisfying<string>(isTag, 'a tag alone, such as "1.27"'), 'must be a list of tags')),
  maxTries: v.optional(wholeNumberFrom(1), DEFAULT_TRIES),
});

/**
 * Finds the newest tag that has the same shape as the image's own, and runs on every platform that you want. The
 * manual's [Tags and platforms](../../docs/tags.md#finding-a-tag) page has the rules.
 * @example
 * ```ts
 * import { findTag } from 'image-placement';
 *
 * const fleet = ['linux/amd64', 'linux/arm64'];
 * const { image, digest, passedOver } = await findTag('nginx:1.27', { fleet });
 * for (const { tag, reason } of passedOver) console.error(tag, reason);
 * if (image) console.log(`${image}@${digest}`);
 * ```
 * @param image - An image with a tag of the shape that you follow, such as `postgres:17.2-alpine`.
 * @throws A {@link PlacementError} if the registry or the cluster could not be asked, as in an outage. That never
 * looks like a result with no `image`.
 * @group Tags and platforms
 */
export async function findTag(image: string, options: FindTagOptions): Promise<FoundTag> {
  const { settings: given, own } = readFindOptions(options);
  const { digest, tag = digest ? undefined : 'latest' } = parseReference(image);
  if (tag === undefined && !own.candidates)
    throw invalidOption(`${image} has no tag to follow. Write one before the digest.`);
  const settings = await withClusterNodes(given);
  const platforms = wantedPlatforms(settings);

  return usingSources(settings, async (sources) => {
    const listed = own.candidates
      ? { tags: unique(own.candidates), warnings: [] }
      : await listCandidates(image, tag ?? '', sources, settings);
    const { name } = splitReference(image);
    const tries = listed.tags.slice(0, own.maxTries);
    const samples = [image, ...[tag ?? [], tries.slice(0, 1)].flat().map((one) => `${name}:${one}`)];
    const wanted = await forSameSystems(platforms, unique(samples), sources, settings);
    const found = await firstThatRuns(image, tries, wanted, sources, settings);
    const warnings = [...listed.warnings, ...(found.warnings ?? [])];
    const untried = listed.tags.length - own.maxTries;
    if (!found.image && untried > 0) {
      const message = `No tag that was tried for ${image} fits. To try the other ${untried}, raise \`maxTries\`.`;
      warnings.push({ code: 'TAGS_UNTRIED', message, image });
    }
    if (found.image && isOlder(splitReference(found.image).tag ?? '', tag ?? '')) {
      const message = `${found.image} is older than ${image}. Deploy it only if you mean to downgrade.`;
      warnings.push({ code: 'OLDER_TAG', message, image });
    }
    return { ...found, ...(warnings.length > 0 && { warnings }) };
  });
}

/**
 * The nearest tag above the image's own that runs on these platforms. A pinned image's own tag counts, since it may have
 * moved. Beyond the first few tags it bisects, as a platform that was once added usually stays.
 */
export async function nearestUpdate(
  image: string,
  wanted: PlatformSet,
  sources: Sources,
  settings: CallSettings,
): Promise<string | undefined> {
  const { digest, tag = digest ? '' : 'latest' } = parseReference(image);
  const { tags } = await listCandidates(image, tag, sources, settings);
  let newer = tags.filter((other) => isOlder(tag, other) || (digest && tag && other === tag)).reverse();
  let nearest: string | undefined;
  for (let tries = 0; newer.length > 0; tries += 1) {
    const at = tries < DEFAULT_TRIES ? 0 : nearest ? newer.length >> 1 : newer.length - 1;
    const found = await firstThatRuns(image, newer.slice(at, at + 1), wanted, sources, settings).catch(
      (error: unknown): Partial<FoundTag> => {
        if (hasNoImage(error)) return {};
        throw error;
      },
    );
    if (found.image) nearest = newer[at];
    newer = found.image ? newer.slice(0, at) : newer.slice(at + 1);
  }
  return nearest;
}

async function withClusterNodes(settings: CallSettings): Promise<CallSettings> {
  const { cluster, fleet, nodes, signal } = settings;
  if (!cluster || (fleet ?? nodes)) return settings;
  const session = await cluster.open(signal);
  const listed = await session.nodes();
  const [refusal] = session.warnings();
  if (refusal)
    throw new PlacementError('DENIED', `Finding a tag needs the cluster's nodes, or a \`fleet\`. ${refusal.message}`);
  return withNodes(settings, listed);
}

/** The platforms that a tag must run on. Unlike placing, it counts no platform that has no node. */
function wantedPlatforms(settings: CallSettings): PlatformSet {
  const { fleet, ranges, nodes } = settings;
  const members = fleetRanges(fleet ?? membersWithNodes(SCHEDULERS, settings));
  if (ranges) return orElse(intersect(members, ranges), ranges);
  if (members.length > 0) return members;
  const problem = nodes ? 'None of the nodes says its platform' : 'Say where the tag must run';
  throw invalidOption(`${problem}. Give \`cluster\`, \`nodes\`, \`fleet\` or \`platforms\`.`);
}

/** In a cluster with Linux and Windows nodes, few images are meant for both. The first sample that resolves tells. */
async function forSameSystems(
  platforms: PlatformSet,
  samples: readonly string[],
  sources: Sources,
  settings: CallSettings,
): Promise<PlatformSet> {
  const areSystemsNamed = settings.fleet ?? settings.ranges?.some(({ os }) => os);
  if (areSystemsNamed || unique(platforms.map(({ os }) => os)).length === 1) return platforms;
  const unverified = { ...settings, sourceOptions: { signal: settings.signal, verify: false as const } };
  for (const sample of samples) {
    const answer = await resolveOne(sample, sources, unverified);
    if (answer instanceof PlacementError) {
      if (isAboutTag(answer)) continue;
      throw answer;
    }
    const systems = rangesOfImage(sample, answer, settings).map(({ os }) => ({ os }));
    return orElse(
      platforms.filter((platform) => runsOn(systems, platform)),
      platforms,
    );
  }
  return platforms;
}

function orElse(ranges: PlatformSet, other: PlatformSet): PlatformSet {
  return ranges.length > 0 ? ranges : other;
}

async function listCandidates(
  image: string,
  tag: string,
  sources: Sources,
  { signal }: CallSettings,
): Promise<{ tags: string[]; warnings: Warning[] }> {
  if (!hasVersion(tag)) return { tags: [tag], warnings: [] };
  const client = sourcesFor(sources, image).find((source) => source instanceof RegistryClient);
  if (!client)
    throw invalidOption('Only a registry lists tags. Put a RegistryClient in `sources`, or pass `candidates`.', [
      'sources',
    ]);
  const { tags, mirror } = await tagListFrom(client, image, signal);
  // The list may lack the given tag: a mirror's may be short, and a mistyped tag needs its own error.
  return { tags: sameShapeNewestFirst(tag, unique([tag, ...tags])), warnings: mirrorWarnings(image, mirror) };
}

export function mirrorWarnings(image: string, mirror: string | undefined): Warning[] {
  if (mirror === undefined) return [];
  const message = `The tags of ${image} are from the mirror ${mirror}, which may list only those that it has cached.`;
  return [{ code: 'TAGS_FROM_MIRROR', message, image }];
}

/** Tries one tag at a time, since each try may count as a pull. */
async function firstThatRuns(
  image: string,
  tags: readonly string[],
  wanted: PlatformSet,
  sources: Sources,
  given: CallSettings,
): Promise<FoundTag> {
  const settings = verifyingOnly(wanted, given);
  const passedOver: FoundTag['passedOver'] = [];
  const { name, tag: current = '' } = splitReference(image);
  const errors: PlacementError[] = [];
  const unread = (): PlacementError | undefined => errors.find((error) => !hasNoImage(error));
  for (const tag of tags) {
    // A tag that could not be read is no reason for a downgrade.
    if (unread() && isOlder(tag, current)) break;
    const candidate = `${name}:${tag}`;
    const answer = await resolveOne(candidate, sources, settings);
    if (answer instanceof PlacementError) {
      if (!isAboutTag(answer)) throw answer;
      errors.push(answer);
      passedOver.push({ tag, reason: answer.message });
      continue;
    }
    const { digest, warnings } = answer;
    const ranges = rangesOfImage(candidate, answer, settings, wanted);
    const lacking = wanted.filter(
      (platform) => !runsOn(rangesOfImage(candidate, answer, settings, [platform]), platform),
    );
    if (lacking.length === 0)
      return { image: candidate, ...(digest && { digest }), passedOver, ...(warnings.length > 0 && { warnings }) };
    const reason = `It runs on ${printable(describeRanges(ranges), 500)}, not on ${describeRanges(lacking)}.`;
    passedOver.push({ tag, reason: [reason, ...faultMessages(answer)].join(' ') });
  }
  // A proxy's error page, a wrong repository or a login that may read no tag must not look like "none fits".
  const error = unread() ?? (errors.length === tags.length ? errors[0] : undefined);
  if (error) throw error;
  return { passedOver };
}

/** Only the entries that the wanted platforms would pull are checked. */
function verifyingOnly(wanted: PlatformSet, settings: CallSettings): CallSettings {
  const { signal, verify, platforms } = settings.sourceOptions;
  const isWhole = wanted.every(({ os, architecture }) => os && architecture);
  const fleet = isWhole ? memberNames(wanted.map((range) => ({ range }))) : [];
  return { ...settings, sourceOptions: { signal, verify, ...(fleet.length > 0 ? { fleet } : { platforms }) } };
}

async function resolveOne(image: string, sources: Sources, settings: CallSettings): Promise<ImageAnswer> {
  const [answer] = (await resolveFrom(sources, [image], settings)).values();
  return currentAnswer(answer as ImageAnswer, image);
}

/** Whether the tag is known to name no image, unlike one that could not be read. */
function hasNoImage(error: unknown): boolean {
  return hasCode(error, 'NOT_FOUND') || hasCode(error, 'NOT_AN_IMAGE');
}

/** Whether another tag of the same repository may be free of this error. */
function isAboutTag({ code, mistake }: PlacementError): boolean {
  return ['NOT_FOUND', 'NOT_AN_IMAGE', 'INVALID_MANIFEST', 'TOO_LARGE'].includes(code) || mistake === 'image';
}
