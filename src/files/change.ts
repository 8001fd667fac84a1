import { ANY_HOST, describeHosts, hostsOfPlatform } from '../image/platform-set.js';
import { formatPlatform, type Platform } from '../image/platform.js';
import type { HistoryEntry } from '../placement/history.js';
import { sameValue, textIn, unique } from '../util/data.js';
import { applyEdits } from '../util/edits.js';
import { printable } from '../util/text.js';
import type { Placeable } from './located.js';
import type { FileResult } from './result.js';

/** Says why placing changes a service or a workload. */
export function explainChange({ scheduler, spec, uses }: Placeable, result: FileResult, options: object): string {
  const renamed = uses.flatMap(({ image, path }) => {
    const value = textIn(result.spec, path) ?? image;
    return value === image ? [] : { path, value, text: `${image} would become ${value}.` };
  });
  const sentences = unique(renamed.map(({ text }) => text));
  if (!sameValue(applyEdits(spec, renamed), result.spec)) {
    const [before = [], after = []] = [spec, result.spec].map((value) =>
      scheduler.find(value, [], options).flatMap((unit) => scheduler.recorded(unit, 'hyperv')),
    );
    const otherwise = renamed.length > 0 ? undefined : 'The options or its own rules have changed since it was placed.';
    const cause = causeOf(before, after) ?? otherwise;
    if (cause) sentences.push(cause, `It would run on ${describePlatforms(result.platforms)}.`);
  }
  return printable(sentences.join(' '), 2000);
}

export function describePlatforms(platforms: readonly Platform[]): string {
  return platforms.map(formatPlatform).join(', ') || 'any node';
}

/** Compares what our record said with what it would say. */
function causeOf(before: readonly HistoryEntry[], after: readonly HistoryEntry[]): string | undefined {
  if (before.length === 0) return 'It has no placement yet.';
  if (after.length === 0) return 'It no longer needs a placement.';
  const differ = (read: (entry: HistoryEntry) => unknown): boolean => !sameValue(before.map(read), after.map(read));
  if (differ(({ identity }) => [identity.name, identity.tag])) return 'Its images have changed since it was placed.';
  if (differ(recordedPlatforms)) return `It was placed for ${unique(before.map(recordedPlatforms)).join('; ')}.`;
  if (!differ(({ compatibility }) => compatibility?.assumed ?? false)) return undefined;
  return 'One of its images now needs the fallback, or no longer does.';
}

function recordedPlatforms({ compatibility = {} }: HistoryEntry): string {
  return describeHosts(compatibility.hosts ?? compatibility.platforms?.map(hostsOfPlatform) ?? ANY_HOST);
}
