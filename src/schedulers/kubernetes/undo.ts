import type { Warning } from '../../errors.js';
import { uniqueBy } from '../../util/data.js';
import { printable } from '../../util/text.js';
import { type Addition, buildTerms, sameTerms } from './affinity.js';
import type { Pod } from './pod.js';
import type { PodRecord } from './record.js';
import {
  isEmptyTerm,
  normalizeTerm,
  OS_LABEL,
  type Requirement,
  requirementKey,
  requirementsIn,
  type Term,
  termKey,
} from './selector.js';

/** Takes our edits out of a pod, and keeps any that the user has made since. */
export function undoPod(pod: Pod, record: PodRecord | undefined, warnings: Warning[] = []): Pod {
  if (!record) return pod;
  const { nodeSelector = {}, alwaysPull = [] } = record;
  return {
    ...pod,
    terms: undoTerms(pod.terms, record, warnings),
    nodeSelector: Object.fromEntries(
      Object.entries(pod.nodeSelector).filter(([key, value]) => nodeSelector[key] !== value),
    ),
    images: pod.images.map((entry) =>
      entry.pullPolicy === 'Always' && alwaysPull.includes(entry.usedBy) ? { ...entry, pullPolicy: undefined } : entry,
    ),
  };
}

function undoTerms(
  terms: readonly Term[],
  { userTerms = [], written = [] }: PodRecord,
  warnings: Warning[],
): readonly Term[] {
  const asWritten = buildTerms(userTerms, written);
  if (sameTerms(terms, asWritten)) return userTerms;

  const traced = terms.map((term): Traced => {
    const at = closest(term, asWritten);
    const rest = without(term, written[at]?.added ?? []);
    const isUnedited = at >= 0 && termKey(term) === termKey(asWritten[at] ?? {});
    const gained = missingFrom(asWritten[at] ?? {}, term);
    return { term, origin: written[at], rest, gained, hadOurs: rest !== term, isUnedited };
  });
  const visible = traced.flatMap((one) => {
    const rest = one.hadOurs ? userPart(one, traced, written) : one.term;
    return one.hadOurs && isEmptyTerm(rest) ? [] : [rest];
  });
  const hidden = userTerms.filter((_, at) => !written.some(({ term }) => term === at));
  return uniqueBy([...visible, ...restoreHidden(hidden, traced, warnings)], termKey);
}

/**
 * A term of the user's that the images ruled out exists only in the record, where the user cannot edit it. If they
 * have narrowed every term that they could see, it must not come back wider than those.
 */
function restoreHidden(hidden: readonly Term[], traced: readonly Traced[], warnings: Warning[]): readonly Term[] {
  const ours = traced.filter(({ hadOurs, isUnedited }) => hadOurs || isUnedited);
  const descendants = ours.length > 0 ? ours : traced.filter(({ origin }) => origin);
  // With none of our terms left, the user has replaced the whole affinity.
  if (hidden.length === 0 || descendants.length === 0) return [];
  if (ours.some(({ gained }) => isEmptyTerm(gained))) return hidden;
  const common = ours
    .map(({ gained }) => gained)
    .reduce((a, b) => missingFrom(missingFrom(b, a), a), ours[0]?.gained ?? {});
  if (!isEmptyTerm(common)) return hidden.map((term) => joined(term, missingFrom(term, common)));
  const terms = hidden.map((term) => printable(termKey(term))).join('; ');
  const message = `Your affinity had a term that the images ruled out (${terms}). The other terms were edited since, so it is dropped. Add it again if you still want it.`;
  warnings.push({ code: 'TERM_DROPPED', message });
  return [];
}

/** The requirements of `term` that `base` lacks. */
function missingFrom(base: Term, term: Term): Term {
  const lacking = (field: keyof Term): Requirement[] =>
    term[field]?.filter((one) => !base[field]?.some((other) => requirementKey(other) === requirementKey(one))) ?? [];
  return { matchExpressions: lacking('matchExpressions'), matchFields: lacking('matchFields') };
}

function joined(a: Term, b: Term): Term {
  const both = (field: keyof Term): Requirement[] => [...(a[field] ?? []), ...(b[field] ?? [])];
  return normalizeTerm({ matchExpressions: both('matchExpressions'), matchFields: both('matchFields') });
}

/** A term of the pod, matched with the term of ours that it came from. */
interface Traced {
  term: Term;
  origin: Addition | undefined;
  /** Without what we added. */
  rest: Term;
  /** What the user has added to it. */
  gained: Term;
  hadOurs: boolean;
  isUnedited: boolean;
}

/**
 * We may have split one term of the user's into siblings, such as one for Linux and one for Windows. If the user then
 * edited only some, each keeps the requirements that tell it from the others. Without them, an unedited sibling would
 * admit the nodes that the edit excludes.
 */
function userPart({ term, origin, rest }: Traced, traced: readonly Traced[], written: readonly Addition[]): Term {
  const siblings = written.filter((addition) => addition.term === origin?.term);
  const isEditedAlike = (sibling: Addition): boolean => {
    const copies = traced.filter((other) => other.origin === sibling && other.hadOurs);
    return copies.some((copy) => termKey(copy.rest) === termKey(rest));
  };
  if (!origin || siblings.every(isEditedAlike)) return rest;
  const systemOf = ({ added }: Addition): string => added.find(({ key }) => key === OS_LABEL)?.values?.join() ?? '';
  if (siblings.some((sibling) => sibling !== origin && systemOf(sibling) === systemOf(origin))) return term;
  return without(
    term,
    origin.added.filter(({ key }) => key !== OS_LABEL),
  );
}

/** The written term that this one was edited from, or -1. */
function closest(term: Term, candidates: readonly Term[]): number {
  const keysOf = (one: Term): string[] => requirementsIn(one).map(requirementKey);
  const own = new Set(keysOf(term));
  const scores = candidates.map((candidate) => {
    const keys = keysOf(candidate);
    const shared = keys.filter((key) => own.has(key)).length;
    // Most requirements in common first; of those, the one that lost the fewest.
    return shared === 0 ? 0 : shared + shared / (keys.length + 1);
  });
  const best = Math.max(0, ...scores);
  return best > 0 ? scores.indexOf(best) : -1;
}

/** Removes one copy of each requirement. A second copy is the user's. */
function without(term: Term, requirements: readonly Requirement[]): Term {
  const { matchExpressions: all, matchFields } = term;
  const keys = new Set(requirements.map(requirementKey));
  const matchExpressions = all?.filter((requirement) => !keys.delete(requirementKey(requirement))) ?? [];
  if (matchExpressions.length === (all?.length ?? 0)) return term;
  return { ...(matchExpressions.length > 0 && { matchExpressions }), ...(matchFields && { matchFields }) };
}
