import * as v from 'valibot';
import { type Finding, storedFindingSchema } from '../../image/finding.js';
import type { ImageManifest, ResolvedImage } from '../../image/source.js';
import { compareText } from '../../util/data.js';
import { parseJson } from '../../util/text.js';
import { programKey, verifyImage } from '../verify/verify.js';
import type { Catalog } from './catalog.js';
import { MAX_LISTING_BYTES, type ReadMember, VERDICTS_FILE } from './members.js';
import { ArchiveFault } from './tar/fault.js';

// A bundle has no layers, so it carries the verdicts that were reached when it was saved.

// A stored format: docs/air-gap.md describes it, and later releases must read it.
const verdictsSchema = v.record(v.pipe(v.string(), v.startsWith('program ')), storedFindingSchema);

/** An answer's final findings about programs, by their keys. */
export function verdictsIn({ manifests, kind }: ResolvedImage): [string, Finding][] {
  return manifests.flatMap((entry): [string, Finding][] => {
    const [key, stored] = [programKey(entry, kind), v.safeParse(storedFindingSchema, entry.finding)];
    return key && stored.success ? [[key, stored.output]] : [];
  });
}

export function encodeVerdicts(verdicts: ReadonlyMap<string, Finding>): Uint8Array {
  return Buffer.from(JSON.stringify(Object.fromEntries([...verdicts].sort(([a], [b]) => compareText(a, b)))));
}

export async function readVerdicts(read: ReadMember, catalog: Catalog): Promise<Map<string, unknown>> {
  if (catalog.format === 'classic' || !catalog.hasVerdicts) return new Map();
  const parsed = v.safeParse(verdictsSchema, parseJson((await read(VERDICTS_FILE, MAX_LISTING_BYTES)) ?? ''));
  if (!parsed.success) throw new ArchiveFault(`its ${VERDICTS_FILE} is missing or damaged. Copy or save it again`);
  return new Map(Object.entries(parsed.output));
}

/** An entry that the bundle lacks is absent, whatever else is known of it. */
export function withFinding(entry: ImageManifest, known: Finding | undefined): ImageManifest {
  const finding: Finding | undefined = entry.present === false ? { verdict: 'absent' } : known;
  return finding ? { ...entry, finding } : entry;
}

/** A bundle stands for its registry, so what it knows to be missing or wrong counts even if nobody asks to verify. */
export const verifyBundled: typeof verifyImage = async (answer, context, settings, signal) => {
  const manifests = answer.manifests.map(async (entry): Promise<ImageManifest> => {
    const key = settings.level === false ? undefined : programKey(entry, answer.kind);
    const stored = key === undefined ? undefined : await context.recall(key, storedFindingSchema);
    return withFinding(entry, stored);
  });
  return verifyImage({ ...answer, manifests: await Promise.all(manifests) }, context, settings, signal);
};
