import { relative, sep } from 'node:path';
import { Option } from 'commander';
import { printable } from '../util/text.js';
import { displayName } from './input.js';
import { inertText } from './terminal.js';

// What `audit` and `place --check` print for a CI system. Names come from files and clusters, so none may act as markup.

export type Format = 'github' | 'markdown';

export function formatOption(): Option {
  return new Option('--format <format>', 'print annotations for GitHub Actions, or a summary for a pull request')
    .choices(['github', 'markdown'])
    .conflicts(['json', 'diff', 'patches']);
}

/** Where a workload or a problem is. A cluster has no file. */
export interface Location {
  file?: string | undefined;
  line?: number | undefined;
}

/** Nobody can open standard input at a line. */
function isOpenable(file: string | undefined): file is string {
  return file !== undefined && file !== displayName('-');
}

export function describeLocation({ file, line }: Location): string {
  return isOpenable(file) ? `${file}${line === undefined ? '' : `:${line}`}` : '';
}

export interface Annotation extends Location {
  level: 'error' | 'warning';
  title: string;
  message: string;
}

/** https://docs.github.com/en/actions/reference/workflows-and-actions/workflow-commands */
export function formatAnnotations(annotations: readonly Annotation[], summary: string): string {
  const lines = annotations.map(({ level, title, message, file, line }) => {
    const place = isOpenable(file) ? { file: pathInRepository(file), line } : {};
    const properties = Object.entries({ ...place, title }).flatMap(([name, value]) =>
      value === undefined ? [] : `${name}=${escapeData(String(value)).replace(/[:,]/g, encodeURIComponent)}`,
    );
    return `::${level} ${properties.join(',')}::${escapeData(message)}`;
  });
  return `${[...lines, inertText(summary)].join('\n')}\n`;
}

/** GitHub wants the path from the repository's root, whichever folder the step runs in. */
function pathInRepository(file: string): string {
  return relative(process.env.GITHUB_WORKSPACE ?? '', file).replaceAll(sep, '/');
}

function escapeData(text: string): string {
  return inertText(text).replace(/[%\n]/g, encodeURIComponent);
}

/** One cause, and the workloads that have it. */
export interface Section {
  text: string;
  rows: (Location & { label: string; title: string })[];
}

/** A comment on GitHub holds 65,536 characters. */
const MAX_MARKDOWN_LENGTH = 60_000;
const ROWS_SHOWN = 25;

export function formatMarkdown(summary: string, sections: readonly Section[]): string {
  let text = `### ${markdown(summary)}\n`;
  for (const [at, section] of sections.entries()) {
    const rows = section.rows.slice(0, ROWS_SHOWN).map(({ label, title, ...location }) => {
      const where = describeLocation(location);
      return `- ${label && `**${label}**: `}${markdown(title)}${where && ` (${markdown(where)})`}\n`;
    });
    const more = section.rows.length > ROWS_SHOWN ? `- and ${section.rows.length - ROWS_SHOWN} more\n` : '';
    const block = `\n${markdown(section.text)}\n${rows.length > 0 ? `\n${rows.join('')}${more}` : ''}`;
    if (text.length + block.length > MAX_MARKDOWN_LENGTH)
      return `${text}\nAnd ${sections.length - at} more. Run the command to see them all.\n`;
    text += block;
  }
  return text;
}

/** A code span of our own, a word or a name, or a character that has a meaning in Markdown. */
const MARKUP = /`[\w :=.'/-]+`|([\w./:@=+#-]*[\w/@=+#-])|[!$&*<>[\\\]`|~]/g;

/** A backslash does not stop GitHub from linking an address, a mention or an issue's number, but a code span does. */
function markdown(text: string): string {
  return printable(text, 4000).replace(MARKUP, (found, name: string | undefined) => {
    if (name === undefined) return found.length > 1 ? found : `\\${found}`;
    return /^[a-z\d]+(?:-[a-z]+)*$/i.test(name) ? name : `\`${name}\``;
  });
}
