import { type ImageIdentity, isSameImage, tryIdentify } from './identity.js';
import type { Compatibility } from './settings.js';

/** An image of an earlier placement. During an outage, an unchanged image keeps what it had then. */
export interface HistoryEntry {
  identity: ImageIdentity;
  /** Its name as it stood in the spec, if that is known. */
  written?: string | undefined;
  /** Absent if we did not place it. */
  compatibility?: Compatibility | undefined;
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
