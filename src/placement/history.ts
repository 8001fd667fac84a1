import { ANY_HOST, type HostSet, isWithin } from '../image/platform-set.js';
import { type ImageIdentity, isSameImage, tryIdentify } from './identity.js';
import { type Compatibility, narrowedBy, type Restriction } from './settings.js';

/** An image of an earlier placement. During an outage, an unchanged image keeps what it had then. */
export interface HistoryEntry {
  identity: ImageIdentity;
  /** Its name as it stood in the spec, if that is known. */
  written?: string | undefined;
  /** Absent if we did not place it. */
  compatibility?: Compatibility | undefined;
  /** The spec has no record, so `compatibility` says only where it may run now. That is used only in an outage. */
  isUnrecorded?: boolean;
}

/** The images of a live spec. Another tool may have changed one, and then the spec's record does not describe it. */
export function runningImages(
  uses: readonly { image: string; recordedTag?: string | undefined }[],
  recorded: readonly HistoryEntry[],
): HistoryEntry[] {
  return uses.flatMap(({ image, recordedTag }) => {
    const identity = tryIdentify(image, recordedTag);
    if (!identity) return [];
    const describes = ({ identity: known }: HistoryEntry): boolean =>
      known.digest === undefined
        ? isSameImage(known, identity)
        : identity.digest !== undefined && isSameImage(identity, known);
    return [{ identity, written: image, compatibility: recorded.find(describes)?.compatibility }];
  });
}

/**
 * With a fleet, a placed spec may have no record. In an outage, its images stay on the members that its rules allowed
 * `before`. We need to write that only if its rules `now` allow more.
 */
export function unrecordedImages(
  running: readonly HistoryEntry[],
  members: HostSet,
  before: readonly Restriction[],
  now: readonly Restriction[],
): HistoryEntry[] {
  const admitted = narrowedBy(before, members);
  const hosts = isWithin(narrowedBy(now, members), admitted) ? ANY_HOST : admitted;
  return hosts.length === 0
    ? [...running]
    : running.map((entry) => ({ ...entry, compatibility: { hosts }, isUnrecorded: true }));
}
