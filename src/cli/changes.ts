import { groupBy, unique } from '../util/data.js';
import { count, printable } from '../util/text.js';
import { type Annotation, type Format, formatAnnotations, formatMarkdown, type Section } from './formats.js';
import { type Problem, type Report, sharedGroups, splitProblem, titleAt } from './report.js';
import { type Terminal, WIDTH, wrap } from './terminal.js';

// Says what `place --write` has changed, or what `place --check` has found.

export function explainChanges(report: Report, isWritten: boolean, terminal: Terminal): void {
  for (const change of report.changes) {
    const reason = isWritten ? inPast(change.reason) : change.reason;
    const lines = wrap(reason, WIDTH - 2).replace(/^/gm, '  ');
    terminal.note(`${titleAt(change.file, change)} ${isWritten ? 'has changed' : 'would change'}.\n${lines}`);
  }
  // A check that finds nothing is silent, unless it could not see everything.
  if (isWritten || report.changes.length > 0 || unplacedIn(report) > 0)
    terminal.note(wrap(summarize(report, isWritten)));
}

function inPast(reason: string): string {
  return reason
    .replace('It has no placement yet', 'It had no placement')
    .replaceAll(' would become ', ' is now ')
    .replace('It would run', 'It now runs');
}

function unplacedIn({ warnings }: Report): number {
  return unique(warnings.flatMap(({ code, file, line }) => (code === 'NOT_PLACED' ? `${file}:${line}` : []))).length;
}

function summarize(report: Report, isWritten: boolean): string {
  const { errors, changes, results } = report;
  if (errors.length > 0) return `The check failed with ${count(errors.length, 'error')}.`;
  const files = count(unique(changes.map(({ file }) => file)).length, 'file');
  const changed = `${changes.length} of ${count(results.length, 'workload')} ${isWritten ? 'changed' : 'would change'}`;
  const unplaced = unplacedIn(report);
  const rest =
    unplaced > 0 ? ` The images of ${count(unplaced, 'object')} could not be ${isWritten ? 'placed' : 'checked'}.` : '';
  return `${changed}${changes.length > 0 ? `, in ${files}` : ''}.${rest}`;
}

export function formatCheck(report: Report, format: Format, reword: (message: string) => string): string {
  const { errors, changes, warnings } = report;
  const titleOf = ({ kind, name = '' }: Report['changes'][number]): string => printable(`${kind} ${name}`, 400);
  const textOf = (problem: Problem): string =>
    reword(splitProblem(problem).text) + (problem.code ? ` [${problem.code}]` : '');
  if (format === 'github') {
    const annotate = (level: Annotation['level'], problems: readonly Problem[]): Annotation[] =>
      problems.map((one) => ({
        ...one,
        level,
        title: splitProblem(one).title ?? 'image-placement',
        message: textOf(one),
      }));
    const ofChanges = changes.map((one): Annotation => ({
      ...one,
      level: 'error',
      title: `${titleOf(one)} would change`,
      message: one.reason,
    }));
    return formatAnnotations(
      [...annotate('error', errors), ...ofChanges, ...annotate('warning', warnings)],
      summarize(report, false),
    );
  }
  const sectionsOf = (label: string, problems: readonly Problem[]): Section[] =>
    sharedGroups(problems).map((group) => ({
      text: textOf(group[0] as Problem),
      rows: group.flatMap((one) => (one.file ? { ...one, label, title: splitProblem(one).title ?? 'the file' } : [])),
    }));
  const ofChanges = [...groupBy(changes, ({ reason }) => reason)].map(([text, group]) => ({
    text,
    rows: group.map((one) => ({ ...one, label: 'would change', title: titleOf(one) })),
  }));
  return formatMarkdown(summarize(report, false), [
    ...sectionsOf('error', errors),
    ...ofChanges,
    ...sectionsOf('warning', warnings),
  ]);
}
