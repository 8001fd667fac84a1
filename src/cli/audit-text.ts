import { printable } from '../util/text.js';
import { describeLocation, type Section } from './formats.js';
import { type Colour, inertText, WIDTH, wrap } from './terminal.js';

// Lays an audit out for a terminal.

const COLOURS: Readonly<Record<string, Colour>> = {
  unschedulable: 'red',
  'at risk': 'red',
  unknown: 'yellow',
  blocked: 'yellow',
  stale: 'yellow',
  ok: 'green',
};

type Paint = (colour: Colour, text: string) => string;

export function formatText(summary: string, sections: readonly Section[], paint: Paint): string {
  const blocks = sections.map(({ text, rows }) =>
    [inertText(wrap(printable(text, 2000))), ...table(rows, paint)].join('\n'),
  );
  return `${[...blocks, paint('bold', wrap(summary))].join('\n\n')}\n`;
}

/** A name is never cut, so that it can be searched for. What does not fit goes on a line of its own. */
function table(rows: Section['rows'], paint: Paint): string[] {
  const widest = (field: 'label' | 'title'): number => rows.reduce((most, row) => Math.max(most, row[field].length), 0);
  const [labels, titles] = [widest('label'), widest('title')];
  const room = WIDTH - labels - 4;
  return rows.map(({ label, title, ...location }) => {
    const where = describeLocation(location);
    const gap = titles + 2 + where.length > room ? '\n    ' : ' '.repeat(titles + 2 - title.length);
    const name = title.length > room ? inertText(title.replace(' ', '\n    ')) : inertText(title);
    return `  ${paint(COLOURS[label] ?? 'dim', label.padEnd(labels))}  ${name}${where && gap + paint('dim', inertText(where))}`;
  });
}
