import { optionName, type Warning, type WarningCode } from '../errors.js';
import { describeHosts, intersect, subtract, withoutLevels } from '../image/platform-set.js';
import type { ResolvedImage } from '../image/source.js';
import { type Choice, messagesOf } from './choose.js';
import { type DecisionContext, type ImageDecision, runRules } from './decision.js';
import { enforcedHosts, wantedHosts } from './fleet.js';
import type { HistoryEntry } from './history.js';
import type { ImageIdentity } from './identity.js';
import { isDuringOutage } from './pin.js';
import type { Compatibility } from './settings.js';
import { hostsAsRecorded, hostsOf } from './verified.js';

// What the person deploying should know about how one image was decided.

const UNRESOLVED_WARNINGS: Partial<Record<Choice['decidedBy'], [WarningCode, string]>> = {
  previous: ['USED_PREVIOUS', 'keeps its previous placement'],
  fallback: ['USED_FALLBACK', 'is placed by the fallback'],
  spec: ['USED_SPEC', "is placed by the spec's own platform constraints"],
  unconstrained: ['UNCONSTRAINED', 'may land on a node that cannot run it'],
};

const CHECK_THE_PUSH = 'If that was not meant, check how the tag was last pushed.';

/** Passes on the source's own warnings if it decided, and otherwise says what did and why. */
export function sourceWarnings(
  { image, decidedBy, error }: ImageDecision,
  resolved: ResolvedImage | undefined,
): Warning[] {
  const [code, effect = ''] = UNRESOLVED_WARNINGS[decidedBy] ?? [];
  if (!code) return [...(resolved?.warnings ?? [])];
  if (decidedBy === 'previous' && resolved && !isDuringOutage(resolved)) {
    return [...resolved.warnings, { code, message: `${image} was not fully verified, so it ${effect}.`, image }];
  }
  const cause = error?.message ?? (resolved && messagesOf(resolved)) ?? '';
  return [{ code, message: `${image} could not be resolved, so it ${effect}. ${cause}`, image }];
}

/** Warns if an image that keeps its tag no longer runs on hosts that it ran on when it was last placed. */
export function lostPlatforms(
  { image, shown }: { image: string; shown: string },
  earlier: Compatibility,
  now: Compatibility,
  context: DecisionContext,
): Warning[] {
  if (earlier.assumed || !now.platforms) return [];
  const rules = runRules(context);
  const before = hostsOf(earlier, rules).filter(({ os, architecture }) => os && architecture);
  const after = hostsAsRecorded(now, earlier, rules);
  const lost = after.reduce(subtract, intersect(before, wantedHosts(context.settings)));
  if (lost.length === 0) return [];
  const message = `${shown} no longer runs on ${describeHosts(lost)}, so it leaves those nodes. ${CHECK_THE_PUSH}`;
  return [{ code: 'PLATFORM_LOST', message, image }];
}

/** The same warning for a spec with no record, as with a fleet. A pin that moves is then the only sign of a change. */
export function lostByRepin(image: string, now: Compatibility, context: DecisionContext): Warning[] {
  const { settings, own } = context;
  if (!settings.fleet || !now.platforms) return [];
  const lost = withoutLevels(hostsOf(now, runRules(context))).reduce(
    subtract,
    enforcedHosts(own, wantedHosts(settings)),
  );
  if (lost.length === 0) return [];
  const message = `${image} moves to a digest that does not run on ${describeHosts(lost)}, so it leaves those nodes. ${CHECK_THE_PUSH}`;
  return [{ code: 'PLATFORM_LOST', message, image }];
}

export function needsWasmRuntime(image: string): Warning {
  const message = `${image} is a Wasm image, which the default runtime cannot start. In Kubernetes, set \`runtimeClassName\`. In Swarm, make a Wasm shim the default runtime of the nodes that it may use.`;
  return { code: 'NEEDS_WASM_RUNTIME', message, image };
}

export function ignoredTag(image: string, { tag, digest }: ImageIdentity, earlier: readonly HistoryEntry[]): Warning[] {
  const tags = earlier.flatMap(({ identity }) => identity.tag ?? []);
  if (!digest || !tag || tags.length === 0 || tags.includes(tag)) return [];
  const message = `${image} has a new tag but its old digest, so the image stays the same. Remove the digest, or pass ${optionName('repin')}.`;
  return [{ code: 'TAG_IGNORED', message, image }];
}
