import { type AuditItem, type AuditReport, type PlatformStatus, STATUSES } from '../audit/result.js';
import type { Warning } from '../errors.js';
import { compareText, unique } from '../util/data.js';
import { printable } from '../util/text.js';

// Lays an audit out for a terminal of 80 columns, with no colour.

const WIDTH = 80;
const NARROWEST_NAME = 24;
const GAP = '  ';

/** Each cell's word, and what it means. */
const CELLS: Record<PlatformStatus, [word: string, meaning: string]> = {
  fits: ['ok', 'runs there'],
  wrong: ['WRONG', 'may land there, and cannot run'],
  unknown: ['?', 'may land there, and an image is unknown'],
  image: ['image', 'an image cannot run there'],
  constraint: ['rule', 'your own rule keeps it off'],
  placement: ['stale', 'an old placement keeps it off'],
  taint: ['taint', 'a taint keeps it off'],
};

export function isClean({ status, blockers }: AuditItem): boolean {
  return (status === 'ok' || status === 'skipped') && blockers.length === 0;
}

export function titleOfItem({ kind, name, namespace }: AuditItem): string {
  return printable(`${kind} ${namespace === undefined ? '' : `${namespace}/`}${name}`, 400);
}

/** Whether a warning says why an item is unknown, or why it has no fix. */
export function explainsStatus({ code }: Warning, { status, fix }: AuditItem): boolean {
  if (code === 'NOT_AUDITED' || code === 'NOT_PLACED') return true;
  return (
    status === 'at-risk' &&
    !fix &&
    ['PLACEMENT_IMMUTABLE', 'INEXACT_PLACEMENT', 'WINDOWS_BUILD_UNENFORCED'].includes(code)
  );
}

export function formatAudit({ items, summary }: AuditReport, reword: (message: string) => string): string {
  const rank = (item: AuditItem): number =>
    STATUSES.indexOf(item.status) * 3 + (item.blockers.length > 0 ? 0 : item.fix ? 1 : 2);
  const sorted = items.toSorted((a, b) => rank(a) - rank(b) || compareText(titleOfItem(a), titleOfItem(b)));
  const parts =
    items.length > 0 ? [...tables(sorted), legend(items), ...sorted.map((item) => details(item, reword))] : [];
  return `${[...parts.filter(({ length }) => length > 0), [summary]].map((lines) => lines.join('\n')).join('\n\n')}\n`;
}

interface Column {
  title: string;
  cellOf: (item: AuditItem) => string;
  width: number;
}

/** One table, or several if the platforms do not fit side by side. */
function tables(items: readonly AuditItem[]): string[][] {
  const column = (title: string, cellOf: Column['cellOf']): Column => ({
    title,
    cellOf,
    width: items.reduce((widest, item) => Math.max(widest, cellOf(item).length), title.length),
  });
  const status = column('STATUS', statusText);
  const platforms = unique(items.flatMap((item) => Object.keys(item.platforms))).sort(compareText);
  const pages: Column[][] = [[status]];
  for (const platform of platforms) {
    const next = column(shortName(platform), ({ platforms: { [platform]: cell } }) => (cell ? CELLS[cell][0] : '-'));
    const page = pages.at(-1) ?? [];
    if (widthOf([...page, next]) + NARROWEST_NAME <= WIDTH) page.push(next);
    else pages.push([next]);
  }
  const names = column('WORKLOAD', titleOfItem);
  return pages.map((page) => {
    const width = Math.min(names.width, WIDTH - widthOf(page));
    const row = (name: string, cells: readonly string[]): string[] => {
      const rest = cells
        .map((cell, at) => GAP + cell.padEnd(page[at]?.width ?? 0))
        .join('')
        .trimEnd();
      // A long name gets a line of its own, since a shortened one could not be searched for.
      return name.length > width ? [name, ' '.repeat(width) + rest] : [name.padEnd(width) + rest];
    };
    const body = items.flatMap((item) =>
      row(
        names.cellOf(item),
        page.map(({ cellOf }) => cellOf(item)),
      ),
    );
    return [
      ...row(
        names.title,
        page.map(({ title }) => title),
      ),
      ...body,
    ];
  });
}

function widthOf(columns: readonly Column[]): number {
  return columns.reduce((sum, { width }) => sum + GAP.length + width, 0);
}

function shortName(platform: string): string {
  return printable(platform, 30)
    .replace(/^linux\//, '')
    .replace(/^windows(?:\(10\.0\.(\d+)\))?/, 'win$1');
}

function statusText({ status }: AuditItem): string {
  return status.replace('-', ' ');
}

function legend(items: readonly AuditItem[]): string[] {
  const used = new Set(items.flatMap(({ platforms }) => Object.values(platforms)));
  const entries = Object.entries(CELLS).filter(([status]) => status !== 'fits' && used.has(status as PlatformStatus));
  return entries.map(([, [word, meaning]]) => `${word.padEnd(5)}${GAP}${meaning}`);
}

function details(item: AuditItem, reword: (message: string) => string): string[] {
  const causes = [
    ...item.reasons,
    ...item.blockers,
    ...item.warnings.filter((warning) => explainsStatus(warning, item)),
  ];
  const lines = [...unique(causes.map(({ message }) => reword(message))), ...fixText(item)];
  if (lines.length === 0) return [];
  return [`${titleOfItem(item)}: ${statusText(item)}`, ...lines.flatMap(bullet)];
}

function fixText({ fix, status, wrongNodes }: AuditItem): string[] {
  if (fix)
    return [
      `Fix: place it again. That restarts ${fix.restarts ? 'what runs on fit nodes too' : 'nothing that is on a fit node'}.`,
    ];
  const hasOnlyMisplacedTasks = status === 'at-risk' && wrongNodes.length === 0;
  return hasOnlyMisplacedTasks
    ? ['Fix: its spec is right, so let the rollout finish, or remove what is on the wrong node.']
    : [];
}

function bullet(text: string): string[] {
  const lines: string[] = [];
  for (const word of printable(text, 2000).split(' ')) {
    const last = lines.at(-1);
    if (last !== undefined && last.length + 1 + word.length <= WIDTH) lines[lines.length - 1] = `${last} ${word}`;
    else lines.push(`${last === undefined ? '  -' : '   '} ${word}`);
  }
  return lines;
}
