import { audit, type AuditItem, PlacementError } from 'image-placement';
import { AMD, answers, ARM64, ARM7, frozen, type Given, windows } from '../support/answers.js';

export const IMAGES: Record<string, Given> = {
  'x86:1': [AMD],
  'arm:1': [ARM64],
  'both:1': [AMD, ARM64],
  'three:1': [AMD, ARM64, ARM7],
  'win2019:1': [windows(17763)],
};

/** A source that knows these images, also when they are pinned, and notes what it was asked. */
export function sourceOf(images: Record<string, Given> = IMAGES) {
  const known = answers(images);
  const asked: string[] = [];
  async function resolve(image: string) {
    asked.push(image);
    const answer = known.get(image.split('@')[0]) ?? new PlacementError('NOT_FOUND', `There is no ${image}.`);
    if (answer instanceof PlacementError) throw answer;
    return { verified: 'present' as const, ...answer };
  }
  return { name: 'table', resolve, asked };
}

/** Audits frozen specs. */
export async function auditAll(specs: any, options: any = {}) {
  return (await audit(frozen(specs), { sources: [sourceOf()], ...options })).items;
}

export async function auditOne(spec: any, options: any = {}): Promise<AuditItem & { fix?: any }> {
  const [item, ...others] = await auditAll([spec].flat(), options);
  if (others.length > 0) throw new Error(`There are ${others.length + 1} items`);
  return item;
}

export const causes = (reasons: { cause: string }[]) => reasons.map(({ cause }) => cause);
