import { type Audited, STATUSES } from '../audit/result.js';
import type { Warning } from '../errors.js';
import { describeRanges } from '../image/platform-set.js';
import { splitReference } from '../image/reference.js';
import type { Reason } from '../nodes/verdict.js';
import { cached, compareText, groupBy, keysOf, unique } from '../util/data.js';
import { count, listSome, printable } from '../util/text.js';
import type { Location, Section } from './formats.js';

// Sorts an audit's items under their causes, since one rebuilt image or one toleration may cure many workloads.

export type Item = Audited & Location;

/** Marks a workload whose fix replaces tasks or pods that run well. */
const RESTARTS = '*';

export function isClean({ status, blockers }: Item): boolean {
  return (status === 'ok' || status === 'skipped') && blockers.length === 0;
}

export function titleOf({ kind, name, namespace }: Item): string {
  return printable(`${kind} ${namespace === undefined ? '' : `${namespace}/`}${name}`, 400);
}

export function labelOf({ status, blockers, reasons }: Item): string {
  if (status !== 'ok') return status.replace('-', ' ');
  return blockers.length > 0 ? 'blocked' : reasons.length > 0 ? 'stale' : 'ok';
}

/** Whether a warning says why an item is unknown, or why it has no fix. */
export function explainsStatus({ code }: Warning, { status, fix }: Item): boolean {
  if (code === 'NOT_AUDITED' || code === 'NOT_PLACED') return true;
  return (
    status === 'at-risk' &&
    !fix &&
    ['PLACEMENT_IMMUTABLE', 'INEXACT_PLACEMENT', 'WINDOWS_BUILD_UNENFORCED'].includes(code)
  );
}

type Cause = Pick<Reason, 'message' | 'image' | 'lack' | 'update'>;

/** Each cause once, with the worst and then the most common first. The fixes follow. */
export function problemSections(items: readonly Item[], fleetToPass: string[] | undefined): Section[] {
  const rank = ({ status, blockers }: Item): number => STATUSES.indexOf(status) * 2 + Number(blockers.length === 0);
  const sorted = items.toSorted((a, b) => rank(a) - rank(b) || compareText(titleOf(a), titleOf(b)));
  const groups = new Map<string, { causes: Cause[]; members: Set<Item>; rank: number }>();
  for (const item of sorted) {
    const warnings: Cause[] = item.warnings.filter((warning) => explainsStatus(warning, item));
    for (const cause of [...item.reasons, ...item.blockers, ...warnings]) {
      const key = cause.lack ? `${cause.image} ${describeRanges(cause.lack.runsOn)}` : cause.message;
      const group = cached(groups, key, () => ({ causes: [], members: new Set<Item>(), rank: rank(item) }));
      group.causes.push(cause);
      group.members.add(item);
    }
  }
  const sections = [...groups.values()]
    .sort((a, b) => a.rank - b.rank || b.members.size - a.members.size)
    .map(({ causes, members }) => ({ text: describe(causes), rows: [...members].map(rowOf) }));
  return [...sections, ...fixTexts(sorted, fleetToPass).map((text) => ({ text, rows: [] }))];
}

export function cleanSections(items: readonly Item[]): Section[] {
  const clean = items.filter((item) => isClean(item) && item.reasons.length === 0);
  const groups = groupBy(clean, ({ platforms }) =>
    listSome(keysOf(platforms).filter((name) => platforms[name] === 'fits')),
  );
  return [...groups].map(([fitting, group]) => ({
    text: `These ${fitting && `may run on ${fitting}, and `}have no problem.`,
    rows: group.map(rowOf).sort((a, b) => compareText(a.label + a.title, b.label + b.title)),
  }));
}

function rowOf(item: Item): Section['rows'][number] {
  const { file, line, fix } = item;
  return { label: labelOf(item), title: titleOf(item) + (fix?.restarts ? ` ${RESTARTS}` : ''), file, line };
}

function describe(causes: readonly Cause[]): string {
  const [{ message, image = '', lack }] = causes as [Cause];
  // Each cause is printed as one paragraph, so a bulleted list in an error's message is joined into a sentence.
  if (!lack) return message.replace(':\n- ', ': ').replaceAll('\n- ', '; ').replaceAll('\n', '. ');
  const platforms = unique(causes.flatMap((cause) => cause.lack?.platforms ?? []));
  // Many workloads share one list, which may have thousands of nodes.
  const nodes = unique(unique(causes.map((cause) => cause.lack?.nodes ?? [])).flat());
  const update = causes.find((cause) => cause.update)?.update;
  const where = `${listSome(platforms)}${nodes.length > 0 ? ` (${listSome(nodes, 3)})` : ''}`;
  const origin = causes.every((cause) => cause.lack?.isInjected)
    ? ' An injector or an operator adds it to the pods.'
    : '';
  const advice = update
    ? `Update it to ${splitReference(image).name}:${update}.`
    : 'Build it for that, or use another image.';
  return `${printable(image, 500)} runs on ${printable(describeRanges(lack.runsOn), 500)}, not on ${where}.${origin} ${advice}`;
}

function fixTexts(items: readonly Item[], fleetToPass: string[] | undefined): string[] {
  const fixed = items.filter(({ fix }) => fix);
  const restarted = fixed.filter(({ fix }) => fix?.restarts).length;
  const managers = unique(fixed.flatMap(({ manager }) => manager ?? []));
  const misplaced = items.filter(
    ({ status, fix, wrongNodes }) => status === 'at-risk' && !fix && wrongNodes.length === 0,
  );
  const [subject, marked] =
    items.length > 1 ? [count(fixed.length, 'workload'), `the ${restarted} marked ${RESTARTS}`] : ['it', 'it'];
  const effect = restarted > 0 ? marked : 'nothing that is on a fit node';
  const flag = fleetToPass ? ` with --fleet ${fleetToPass.join(',')}` : '';
  return [
    fixed.length > 0 && `Fix: place ${subject} again${flag}, and deploy. That restarts ${effect}.`,
    managers.length > 0 &&
      `Do not change through the API what is deployed by ${listSome(managers)}. Put the output of --patches into the source.`,
    misplaced.length > 0 &&
      `Fix: the spec of ${listSome(misplaced.map(titleOf))} is right, so let the rollout finish, or remove what is on the wrong node.`,
  ].filter((text) => typeof text === 'string');
}
