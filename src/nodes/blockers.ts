import { optionName } from '../errors.js';
import { describeHosts } from '../image/platform-set.js';
import type { Restriction } from '../placement/settings.js';
import { unique, uniqueBy } from '../util/data.js';
import { listSome, printable } from '../util/text.js';
import type { Cause, Rejection } from './reasons.js';
import { type KnownImage, staleRules, type Verdict } from './verdict.js';

/**
 * One thing that is wrong with a workload, or that keeps it off a platform.
 * @group Auditing
 */
export interface AuditReason {
  /**
   * What would have to change: the `image`, a `constraint` or option of yours, a `taint`, or an earlier `placement` by
   * this package or by Docker that the images do not need.
   */
  cause: 'image' | 'constraint' | 'placement' | 'taint';
  /** What it is and how to fix it, for people. */
  message: string;
  /** The image concerned, if the cause is an image. */
  image?: string;
}

/**
 * Everything that keeps a unit off these nodes; nothing if one of them is open to it. `where` names them in messages,
 * and `restrictions` are the user's own constraints and options.
 */
export function blockersOf(
  verdicts: readonly Verdict[],
  where: string,
  restrictions: readonly Restriction[],
): AuditReason[] {
  // The nodes that come closest say best what to change. Each step keeps those with the least of one kind of obstacle.
  let closest = verdicts;
  function inClosest<T>(obstaclesOf: (verdict: Verdict) => readonly T[], rank = (count: number): number => count): T[] {
    const rankOf = (verdict: Verdict): number => rank(obstaclesOf(verdict).length);
    const best = closest.reduce((least, verdict) => Math.min(least, rankOf(verdict)), Infinity);
    closest = closest.filter((verdict) => rankOf(verdict) === best);
    return closest.flatMap(obstaclesOf);
  }
  const images = uniqueBy(
    inClosest(({ lacking }) => lacking),
    ({ image }) => image,
  );
  const users = inClosest(({ obstacles }) => obstacles.filter(({ origin }) => origin === 'user' || origin === 'node'));
  const taints = inClosest(({ obstacles }) => obstacles.filter(({ cause }) => cause === 'taint'), Math.sign);
  const stale = inClosest(staleRules, Math.sign);
  // An option, or a field such as the pod's `os`, keeps it off a platform only through what we write.
  const indirect = users.some(({ isPlatform }) => isPlatform)
    ? []
    : restrictions.filter(({ narrow }) => closest.every(({ host }) => narrow([host]).length === 0));

  const constraints = unique([...users.map(ruleOf), ...indirect.map(({ subject }) => subject())]);
  const tolerate = `Add a toleration for it, by hand or through ${optionName('tolerate')}.`;
  return [
    ...images.map((image) => imageReason(image, `not on ${where}. Build it for that, or use another image.`)),
    ...constraints.map((rule) => ruleReason('constraint', rule, `${where}. Remove or widen that.`)),
    ...(stale.length > 0 ? [staleReason(stale, where)] : []),
    ...unique(taints.map(ruleOf)).map((rule) => ruleReason('taint', rule, `${where}. ${tolerate}`)),
  ];
}

/** `rest` completes "IMAGE runs on PLATFORMS, ". */
export function imageReason({ image, hosts = [] }: KnownImage, rest: string): AuditReason {
  const message = `${printable(image, 500)} runs on ${printable(describeHosts(hosts), 500)}, ${rest}`;
  return { cause: 'image', message, image };
}

export function staleReason(rules: readonly Rejection[], where: string): AuditReason {
  const author = rules.some(({ origin }) => origin === 'client') ? "Docker's client" : 'An earlier placement';
  const advice = rules.some(({ origin }) => origin === 'client')
    ? ` with ${optionName("existingPlatforms: 'replace'")}`
    : '';
  const list = listSome(unique(rules.map(ruleOf)));
  return {
    cause: 'placement',
    message: `${author} left ${list}, which keeps it off ${where} though its images run there. Place it again${advice}.`,
  };
}

function ruleReason(cause: Cause, rule: string, rest: string): AuditReason {
  const subject = printable(rule, 500).replace(/^the /, 'The ');
  return { cause, message: `${subject} keeps it off ${rest}` };
}

function ruleOf({ rule, message }: Rejection): string {
  return rule ?? message;
}
