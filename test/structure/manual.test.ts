import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';

const ROOT = new URL('../../', import.meta.url);
const read = (path: string | URL) => readFileSync(new URL(path, ROOT), 'utf8');

const PAGES = [
  'README.md',
  'CHANGELOG.md',
  ...readdirSync(new URL('docs', ROOT), { recursive: true, encoding: 'utf8' })
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name.replaceAll('\\', '/')}`),
];

const withoutCodeBlocks = (markdown: string) => markdown.replaceAll(/^ *(`{3,}).*?^ *\1$/gms, '');

describe.each([
  ['ErrorCode', 'Errors'],
  ['WARNING_CODES', 'Warnings'],
])('docs/errors.md, for each %s', (type, heading) => {
  // The package exports the codes only as types, so they are read from the source.
  const [union] = new RegExp(`${type} =[^;]+`).exec(read('src/errors.ts'))!;
  const codes = [...union.matchAll(/'(\w+)'/g)].map(([, code]) => code);
  const section = read('docs/errors.md')
    .split(/^## /m)
    .find((text) => text.startsWith(`${heading}\n`))!;
  const rows = [...section.matchAll(/^\| `(\w+)` +\|(.*)\|$/gm)].map(([, code, rest]) => {
    const [cause, advice] = rest.split(/(?<!\\)\|/).map((cell) => cell.trim());
    return { code, cause, advice };
  });

  test('has one row, and has no row for another code', () => {
    expect(codes).not.toEqual([]);
    expect(rows.map(({ code }) => code).sort()).toEqual(codes.toSorted());
  });

  test('says in each row when it happens and what to do', () => {
    const isSentence = (cell = '') => /\S \S.*\.$/.test(cell);
    expect(rows.filter(({ cause, advice }) => !isSentence(cause) || !isSentence(advice))).toEqual([]);
  });
});

/** The anchors that GitHub gives to a page's headings. A repeated heading gets a number. */
function anchorsIn(markdown: string): string[] {
  const slugs = [...withoutCodeBlocks(markdown).matchAll(/^#{1,6} +(.+)$/gm)].map(([, heading]) =>
    heading
      .replaceAll(/\]\(.*?\)/g, '')
      .toLowerCase()
      .replaceAll(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-'),
  );
  return slugs.map((slug, at) => {
    const earlier = slugs.slice(0, at).filter((other) => other === slug).length;
    return earlier > 0 ? `${slug}-${earlier}` : slug;
  });
}

/** The targets of inline links, images and link definitions, except those that have a scheme. */
function relativeLinksIn(markdown: string): string[] {
  const prose = withoutCodeBlocks(markdown).replaceAll(/`[^`]*`/g, 'code');
  return [...prose.matchAll(/(?:\]\(|^\[[^\]]+\]: +)([^\s)]+)/gm)]
    .map(([, target]) => target)
    .filter((target) => !URL.canParse(target));
}

function brokenLinks(page: string, markdown = read(page)): string[] {
  return relativeLinksIn(markdown).filter((link) => {
    const target = new URL(link, new URL(page, ROOT));
    if (!existsSync(target)) return true;
    const anchor = decodeURIComponent(target.hash.slice(1));
    return anchor !== '' && target.pathname.endsWith('.md') && !anchorsIn(read(target)).includes(anchor);
  });
}

test.each(PAGES)('every relative link in %s leads to a file, and to a heading if it has an anchor', (page) => {
  expect(brokenLinks(page)).toEqual([]);
});

test('the check of links finds a missing file or heading, and passes over code and other sites', () => {
  const markdown = [
    '[a](#warnings) [b](../README.md) [c](https://example.com/gone.md) `[d](gone.md)`',
    '```text\n[e](gone.md)\n```',
    '[`f`](gone.md) [g](#gone) [h](../README.md#gone)',
    '[i]: lost.md',
  ].join('\n\n');
  expect(brokenLinks('docs/errors.md', markdown)).toEqual(['gone.md', '#gone', '../README.md#gone', 'lost.md']);
});
