import fc from 'fast-check';
import { placeFile } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { deployment, lostLines, read, readAll, required } from './support.js';

// Long text is read in pieces. The `yaml` package, reading it whole, says what the values must be.

const OPTIONS = { sources: [], overrides: { 'amd:1': ['linux/amd64'], 'arm:1': ['linux/arm64'] } };
const ARCH = 'kubernetes.io/arch';

const times = <T>(count: number, make: (at: number) => T) => Array.from({ length: count }, (_, at) => make(at));
const pod = (at: number, extra?: unknown) => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name: `pod-${at}` },
  spec: { containers: [{ name: 'main', image: at % 3 ? 'amd:1' : 'arm:1' }] },
  ...(extra !== undefined && { extra }),
});
const listOf = (items: unknown[]) => ({ apiVersion: 'v1', kind: 'List', items });
const podWith = (field: string) => `${stringify(pod(1))}extra: ${field}`;

/** The value of `extra`, as `placeFile` read it and as its output has it. */
async function extraOf(text: string) {
  const placed = await placeFile(text, OPTIONS);
  return [(placed.results[0]?.spec as any).extra, read(placed.text).extra];
}

test.each([
  ['block YAML', (value: unknown) => stringify(value)],
  ['flow YAML', (value: unknown) => stringify(value, { collectionStyle: 'flow' })],
  ['YAML with CRLF', (value: unknown) => stringify(value).replaceAll('\n', '\r\n')],
  ['JSON', (value: unknown) => JSON.stringify(value, null, 2)],
])('each of 200 items of a List in %s is placed by its own image', async (_, write) => {
  const { text } = await placeFile(write(listOf(times(200, pod))), OPTIONS);
  const found = read(text).items.map(({ metadata, spec }: any) => [metadata.name, required(spec, ARCH)]);
  expect(found).toEqual(times(200, (at) => [`pod-${at}`, [[at % 3 ? 'amd64' : 'arm64']]]));
});

test('an alias finds its anchor a thousand lines above, and an error there names its line', async () => {
  const filler = times(1000, (at) => `  key${at}: [a, b]\n`).join('');
  const start = podWith(`\n  first: &first {deep: [1, 2]}\n${filler}`);
  expect((await extraOf(`${start}  last: *first\n`))[0].last).toEqual({ deep: [1, 2] });
  await expect(placeFile(`${start}  last: *other\n`, OPTIONS)).rejects.toThrow(`Line ${start.split('\n').length}: `);
});

test('an anchor inside a long list takes over the name that the list has', async () => {
  const text = podWith(`&same\n  - &same inner\n${'  - filler\n'.repeat(1000)}  - *same\n`);
  expect((await extraOf(text))[0].at(-1)).toBe('inner');
});

test('any value is read alike, wherever a piece ends', async () => {
  const value = fc.jsonValue({ maxDepth: 3 }).map((each) => JSON.parse(JSON.stringify(each)));
  const style = fc.record({
    collectionStyle: fc.constantFrom('any' as const, 'flow' as const),
    indentSeq: fc.boolean(),
    lineWidth: fc.constantFrom(0, 30),
  });
  const values = fc.array(value, { minLength: 500, maxLength: 700 });
  await fc.assert(
    fc.asyncProperty(values, style, async (extra, options) => {
      const text = stringify(pod(1, extra), options);
      expect(await extraOf(text)).toEqual([read(text).extra, read(text).extra]);
    }),
    { seed: 20, numRuns: 6 },
  );
});

test.each([
  ['numbers', (at: number) => `${at}`],
  ['lists between brackets', (at: number) => `[${at}]`],
  ['blocks of text', (at: number) => `|\n  line ${at}`],
  ['mappings', (at: number) => `\n  inner: ${at}`],
])('a thousand keys at the margin are read, if their values are %s', async (_, value) => {
  const text = stringify(pod(1)) + times(1000, (at) => `key${at}: ${value(at)}\n`).join('');
  expect((await placeFile(text, OPTIONS)).results[0]?.spec).toMatchObject(read(text));
});

test.each(['---\n', '...\n---\n', '...\n%YAML 1.2\n---\n'])(
  'a long document may follow a short one and %j',
  async (marker) => {
    const { text } = await placeFile(
      [pod(0), listOf(times(50, pod)), pod(1)].map((each) => stringify(each)).join(marker),
      OPTIONS,
    );
    const [first, list, last] = readAll(text);
    expect([first, list.items[48], last].map(({ spec }) => required(spec, ARCH))).toEqual([
      [['arm64']],
      [['arm64']],
      [['amd64']],
    ]);
  },
);

test('a long List whose `kind` comes after its items, as kubectl prints it, is placed', async () => {
  const text = stringify(
    { apiVersion: 'v1', items: times(300, pod), kind: 'List', metadata: {} },
    { indentSeq: false },
  );
  expect((await placeFile(text, OPTIONS)).results).toHaveLength(300);
});

const lines = (line: (at: number) => string) => times(20_000, line).join('\n');
const indented = lines((at) => (at % 7 === 3 ? '' : `  ${at % 5 === 2 ? '  ' : ''}the line number ${at}`));

test.each([
  ['literal', `|\n${indented}\n`],
  ['folded', `>-\n${indented}\n`],
  ['kept', `|+\n${indented}\n\n\n`],
  ['plain', `start\n${indented}\n`],
  ['single-quoted', `'${lines((at) => `  it''s line ${at}`)}'\n`],
  ['double-quoted', `"${lines((at) => `  \\t\\u00e9 \\"${at}\\" \\\\${at % 4 ? '' : '\\'}`)} end"\n`],
  ['one-line', `"${'a\\\\b\\"c '.repeat(50_000)}"\n`],
])('a %s scalar of 300 KB keeps its value', async (_, scalar) => {
  const { extra } = read(podWith(scalar));
  expect(extra.length).toBeGreaterThan(200_000);
  expect((await extraOf(podWith(scalar))).map((value) => value === extra)).toEqual([true, true]);
});

test('a bad escape far into a long scalar is an error', async () => {
  const text = podWith(`"${'text '.repeat(60_000)}\\q"\n`);
  await expect(placeFile(text, OPTIONS)).rejects.toMatchObject({ code: 'INVALID_SPEC' });
});

test('a long run of comments and empty lines stays', async () => {
  const gap = times(500, (at) => `  # note ${at}\n\n`).join('');
  const before = deployment('web', 'arm:1').replace('    spec:\n', `${gap}    spec:\n${gap}`);
  const { text } = await placeFile(before, OPTIONS);
  expect(lostLines(before, text)).toEqual([]);
  expect(required(read(text).spec.template.spec, ARCH)).toEqual([['arm64']]);
});

describe('a long CustomResourceDefinition', () => {
  const schema = times(2000, (at) => `    field${at}: {type: string}\n`).join('');
  const definition = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: things.example.com
spec:
  properties:
${schema}`;

  test.each(['\n', '\r\n'])('stays as it is, and the lines after it keep their numbers (%j)', async (end) => {
    const head = `${definition}---\n`.replaceAll('\n', end);
    const { text, results } = await placeFile(head + deployment('web', 'arm:1').replaceAll('\n', end), OPTIONS);
    expect(text.startsWith(head)).toBe(true);
    expect(results).toMatchObject([{ name: 'web', line: 2008 }]);
    expect(required(readAll(text)[1].spec.template.spec, ARCH)).toEqual([['arm64']]);
  });

  test('hides no workload that lacks the --- before it', async () => {
    const { results } = await placeFile(definition + deployment('web', 'arm:1'), OPTIONS);
    expect(results).toMatchObject([{ kind: 'Deployment', name: 'web', changed: true }]);
  });

  test('is a file that we know', async () => {
    expect(await placeFile(definition, OPTIONS)).toMatchObject({ text: definition, changed: false, warnings: [] });
  });
});
