import * as v from 'valibot';
import { printable, quote } from '../util/text.js';
import { KNOWN_ARCHITECTURES } from './architecture.js';
import type { Platform } from './platform.js';

/**
 * What verifying found in one entry of an image.
 * @group Verifying
 */
export interface Finding {
  /**
   * The outcome of the check:
   * - `right`: the entry's programs are for its platform.
   * - `wrong`: a program is proven to be for another CPU.
   * - `suspect`: a program may be for another CPU.
   * - `absent`: the entry's manifest is missing, or an archive lacks its layers.
   * - `unknown`: no program was found.
   * - `unfinished`: the check ended early.
   */
  verdict: 'right' | 'wrong' | 'suspect' | 'absent' | 'unknown' | 'unfinished';
  /** The program that the verdict is about, as a path in the image. */
  file?: string;
  /** The CPU of that program, such as `amd64`. */
  architecture?: string;
  /**
   * The field of the image's config that names that program.
   * @internal
   */
  startedBy?: 'Entrypoint' | 'Cmd';
  /**
   * For a single manifest that is `wrong`: the architecture that all of its programs agree on.
   * @internal
   */
  runsOn?: string;
  /** The platform in the entry's config, if it differs from the index's and the real program was not found. */
  configPlatform?: string;
  /** More about the verdict, for people. The default check of presence gives none. */
  reason?: string;
}

const optionalText = v.exactOptional(v.string());

/** A finished verdict on a program. The disk cache and bundles store it, so later releases must still read it. */
export const storedFindingSchema: v.GenericSchema<unknown, Finding> = v.object({
  verdict: v.picklist(['right', 'wrong', 'suspect', 'unknown']),
  file: optionalText,
  architecture: optionalText,
  startedBy: v.exactOptional(v.picklist(['Entrypoint', 'Cmd'])),
  runsOn: v.exactOptional(v.picklist([...KNOWN_ARCHITECTURES])),
  configPlatform: optionalText,
  reason: optionalText,
});

/** Whether a node that pulls the entry is proven to fail. */
export function isUnusable(finding: Finding | undefined): boolean {
  return finding?.verdict === 'absent' || finding?.verdict === 'wrong';
}

/** The platform that a mislabelled single manifest really has. An ELF header gives no ARM variant, so all are admitted. */
export function movedPlatform(finding: Finding | undefined): Platform | undefined {
  const architecture = finding?.runsOn;
  if (architecture === undefined) return undefined;
  return { os: 'linux', architecture, ...(architecture === 'arm' && { variant: 'v5' }) };
}

/** The start of the warning about a program for another CPU. The image's name goes in front of it. */
export function mislabelFact(label: string, { file = '', architecture = '' }: Finding): string {
  return `is labelled ${label}, but its program ${quote(file)} is for ${printable(architecture)}.`;
}
