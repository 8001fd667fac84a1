import { placeFile } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { read } from './support.js';

const OPTIONS = { sources: [], overrides: { 'web:1': ['linux/amd64'] } };

const lines = (count: number, line: (at: number) => string) => Array.from({ length: count }, (_, at) => line(at));
const indented = (text: string[], by: number) => text.map((line) => `${' '.repeat(by)}${line}\n`).join('');
const ninefold = (value: (below: string) => string) => [
  'a0: &a0 {x: x}',
  ...lines(12, (at) => `a${at + 1}: &a${at + 1} {${lines(9, (key) => `k${key}: ${value(`*a${at}`)}`).join(', ')}}`),
];

// Each has the number of its line that passes the limit. Level n of `ninefold` expands to about 2.1 * 9^n values.
const PAST: [string, string[], number, RegExp][] = [
  ['brackets', [`a: ${'['.repeat(300)}${']'.repeat(300)}`], 1, /256 levels/],
  ['dashes', ['a:', `${'- '.repeat(300)}x`], 2, /256 levels/],
  ['aliases', ninefold((below) => below), 8, /aliases expand/],
  ['merge keys', ninefold((below) => `{<<: ${below}}`), 8, /aliases expand/],
];

const POD = `apiVersion: v1
kind: Pod
metadata: {name: web}
spec: {containers: [{name: web, image: web:1}]}
long: ${'a'.repeat(2 ** 21)}
`;
// The reading would stop here, so a later fault shows only if it is found first.
const BROKEN = `${POD}alias: "\\q"\n`;

describe.each([
  ['a later document', `${BROKEN}---\n`, 0],
  ['the last item of a list', `${BROKEN}items:\n- name: first\n- name: second\n# note\n\n  extra:\n`, 4],
  ['a file with CRLF', `${BROKEN}extra:\n`, 2, '\r\n'],
])('in %s', (_, head, indent, lineEnd = '\n') => {
  test.each(PAST)('too many %s are found before the text above them is read', async (_, text, line, message) => {
    const file = (head + indented(text, indent)).replaceAll('\n', lineEnd);
    const error = await placeFile(file, { ...OPTIONS, filename: 'long.yaml' }).catch((error) => error);
    expect(error).toMatchObject({ code: 'TOO_LARGE', message: expect.stringMatching(message) });
    expect(error.message).toMatch(`long.yaml:${head.split('\n').length - 1 + line}: `);
  });
});

test('nesting by indentation is found before the text above it is read', async () => {
  const deep = lines(300, (at) => `${' '.repeat(at)}a:\n`).join('');
  await expect(placeFile(BROKEN + deep, OPTIONS)).rejects.toThrow(/256 levels/);
});

test.each([
  ['a block', 'extra: |\n', ''],
  ['a block with its sign on a line of its own', 'extra:\n  |\n  first\n', ''],
  ['a block that starts like a comment', 'extra: |\n  # first\n    second\n', ''],
  ['a block in a list', 'extra:\n- first\n- |\n', ''],
  ['a block in a list, with its sign on a line of its own', 'extra:\n- first\n-\n  |\n', ''],
  ['quotes', "extra: 'first\n", "  last'\n"],
  ['quotes that open on a line of their own', 'extra:\n  "first\n  second\n', '  last"\n'],
])('the same lines are mere text in %s', async (_, head, tail) => {
  const all = PAST.flatMap(([, text]) => text);
  const file = POD + head + indented(all, 2) + tail;
  expect((await placeFile(file, OPTIONS)).results[0]?.spec).toMatchObject({ extra: read(file).extra });
});

test('aliases within the limit are placed, also where an anchor is defined again', async () => {
  const large = ninefold((below) => below).slice(0, 6);
  const uses = lines(100, (at) => `use${at}: *a5`);
  const file = POD + indented([...large, 'again: &a5 small', ...uses], 0);
  expect((await placeFile(file, OPTIONS)).results[0]?.spec).toMatchObject({ use99: 'small' });
});

test.each([
  ['closing brackets on lines of their own', lines(300, (at) => `key${at}: {\n  a: &a${at} x\n}\n`).join('')],
  [
    'a quote that closes on a later line',
    `extra:\n - - a: 'one\n      two\n      three'\n   - '\n     ${'['.repeat(300)}'\n`,
  ],
])('a long file with %s is placed', async (_, text) => {
  expect((await placeFile(POD + text, OPTIONS)).results).toMatchObject([{ name: 'web', changed: true }]);
});
