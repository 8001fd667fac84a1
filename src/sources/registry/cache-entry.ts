import * as v from 'valibot';
import { isDigest } from '../../image/reference.js';
import type { ImageShape } from '../../image/walk.js';

/** The mirror and the login that worked, as positions, so that the disk cache stores no name. */
export type UsedAccess = CacheEntry['access'];

/** What a tag or a digest was found to be. */
export type CacheEntry = ImageShape & Omit<v.InferOutput<typeof cacheEntrySchema>, keyof ImageShape>;

const digestSchema = v.custom<string>(isDigest);

// A stored format: docs/registries.md describes it, and later releases must read it.
export const cacheEntrySchema = v.object({
  digest: digestSchema,
  kind: v.picklist(['index', 'manifest']),
  manifests: v.pipe(
    v.array(
      v.object({
        platform: v.object({
          os: v.string(),
          architecture: v.string(),
          variant: v.exactOptional(v.string()),
          osVersion: v.exactOptional(v.string()),
          osFeatures: v.exactOptional(v.array(v.string())),
        }),
        digest: v.exactOptional(digestSchema),
      }),
    ),
    v.nonEmpty(),
  ),
  flaws: v.exactOptional(
    v.array(v.object({ code: v.picklist(['ENTRY_IGNORED', 'SIZE_MISMATCH']), problem: v.string() })),
  ),
  /** When the registry last confirmed it, on the clock of `Date.now()`. */
  checkedAt: v.number(),
  /** `login` is -1 for anonymous access. */
  access: v.object({ endpoint: v.number(), login: v.number() }),
});
