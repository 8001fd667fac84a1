import { uniqueBy } from '../data.js';
import { buildTerms, sameTerms } from './affinity.js';
import type { Pod } from './pod.js';
import type { PodRecord } from './record.js';
import { isEmptyTerm, type Requirement, requirementKey, type Term, termKey } from './selector.js';

/** The pod as the user wrote it, with the edits that they have made since we placed it. */
export function undoPod(pod: Pod, record: PodRecord | undefined): Pod {
  if (!record) return pod;
  const { nodeSelector = {}, alwaysPull = [] } = record;
  return {
    ...pod,
    terms: undoTerms(pod.terms, record),
    nodeSelector: Object.fromEntries(
      Object.entries(pod.nodeSelector).filter(([key, value]) => nodeSelector[key] !== value),
    ),
    slots: pod.slots.map((slot) =>
      slot.pullPolicy === 'Always' && alwaysPull.includes(slot.user) ? { ...slot, pullPolicy: undefined } : slot,
    ),
  };
}

function undoTerms(terms: readonly Term[], { userTerms = [], written = [] }: PodRecord): readonly Term[] {
  const asWritten = buildTerms(userTerms, written);
  if (sameTerms(terms, asWritten)) return userTerms;

  const traced = terms.map((term) => {
    const origin = closest(term, asWritten);
    const ours = new Set(written[origin]?.added.map(requirementKey));
    const kept = (term.matchExpressions ?? []).filter((requirement) => !ours.has(requirementKey(requirement)));
    const hadOurs = kept.length < (term.matchExpressions?.length ?? 0);
    const isUnedited = origin >= 0 && termKey(term) === termKey(asWritten[origin] ?? {});
    return { rest: hadOurs ? withExpressions(term, kept) : term, hadOurs, isUnedited };
  });
  const visible = traced.filter(({ rest, hadOurs }) => !(hadOurs && isEmptyTerm(rest))).map(({ rest }) => rest);
  // Terms that the images ruled out exist only in the record. They go if the user has replaced the whole affinity.
  const isOursInPart = traced.some(({ hadOurs, isUnedited }) => hadOurs || isUnedited);
  const hidden = isOursInPart ? userTerms.filter((_, at) => !written.some(({ term }) => term === at)) : [];
  return uniqueBy([...visible, ...hidden], termKey);
}

/** The written term that this one was edited from, or -1. */
function closest(term: Term, candidates: readonly Term[]): number {
  const keysOf = ({ matchExpressions, matchFields }: Term): string[] =>
    [...(matchExpressions ?? []), ...(matchFields ?? [])].map(requirementKey);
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

function withExpressions({ matchFields }: Term, matchExpressions: Requirement[]): Term {
  return { ...(matchExpressions.length > 0 && { matchExpressions }), ...(matchFields && { matchFields }) };
}
