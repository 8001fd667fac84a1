import { placeFile } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { read } from './support.js';

const OPTIONS = { sources: [], overrides: { 'web:1': ['linux/amd64'] }, filename: 'f' };

// It has 4 lines and 10 values: the pod, its version and kind, two in `metadata` and five in `spec`.
const POD = `apiVersion: v1
kind: Pod
metadata: {name: web}
spec: {containers: [{name: web, image: web:1}]}
`;
const JSON_POD = JSON.stringify(read(POD)).slice(0, -1);

const lines = (count: number, line: (at: number) => string) =>
  Array.from({ length: count }, (_, at) => `${line(at)}\n`).join('');
const listOf = (count: number, item: string) => `[${Array(count).fill(item).join(', ')}]`;

async function expectPlaced(text: string) {
  expect((await placeFile(text, OPTIONS)).results.map(({ changed }) => changed)).toEqual([true]);
}

async function expectTooLarge(content: string | Uint8Array, message: RegExp) {
  const error = await placeFile(content, OPTIONS).then(
    () => undefined,
    (failure) => failure,
  );
  expect(error).toMatchObject({ code: 'TOO_LARGE', message: expect.stringMatching(message) });
}

test.each([
  ['a string', () => 'é'.repeat(32 * 2 ** 20 + 1)],
  ['bytes', () => new Uint8Array(64 * 2 ** 20 + 1)],
])('more than 64 MiB is refused, as %s', (_, make) => expectTooLarge(make(), /^f is larger than 64 MiB/));

describe('nesting', () => {
  // The pod itself is the first level.
  test.each<[string, (levels: number) => string, number]>([
    ['brackets', (levels) => `${POD}a: ${'['.repeat(levels)}x${']'.repeat(levels)}\n`, 5],
    ['dashes', (levels) => `${POD}a:\n${'- '.repeat(levels)}x\n`, 6],
    ['indentation', (levels) => POD + lines(levels + 1, (at) => `${' '.repeat(at)}a:`), 261],
    ['JSON', (levels) => `${JSON_POD},\n"a":${'['.repeat(levels)}1${']'.repeat(levels)}}`, 2],
  ])('by %s may have 256 levels, and no more', async (_, make, line) => {
    await expectPlaced(make(255));
    await expectTooLarge(make(256), new RegExp(`^f:${line}: .*256 levels`));
  });

  test.each([
    ['brackets that are never closed', '['.repeat(1e6)],
    ['aliases', `a0: &a0 x\n${lines(300, (at) => `a${at + 1}: &a${at + 1} [*a${at}]`)}`],
  ])('by %s is limited too', (_, text) => expectTooLarge(text, /^f:\d+: .*256 levels/));

  test.each([
    ['JSON', `${JSON_POD},"a":"\\"${'['.repeat(300)}"}`],
    ['YAML', `${POD}a: '${'['.repeat(300)}'\n`],
  ])('is not counted in a string of %s', (_, text) => expectPlaced(text));
});

describe('values', () => {
  // Its 2 lines have 1,000 values and 1 + 4,998 * 1,000, so that with the pod there are 4,999,011.
  const ALIASES = `a: &a ${listOf(999, 'x')}\nb: ${listOf(4998, '*a')}\n`;

  test('may number 5 million, although placing adds more', () =>
    expectPlaced(`${POD}${ALIASES}c: ${listOf(988, 'x')}\n`));

  test('may not number one more', () =>
    expectTooLarge(`${POD}${ALIASES}c: ${listOf(989, 'x')}\n`, /^f:7: The file has more than 5 million values/));

  test('are counted over all documents', () =>
    expectTooLarge(`${POD}${ALIASES}---\n${listOf(2000, 'x')}`, /^f:8: .*5 million values/));

  test('are counted in JSON', () => expectTooLarge(`[\n${'0,'.repeat(5e6)}\n0]`, /^f:2: .*5 million values/));

  // Level n has about 2.1 * 9^n values, or twice that with merge keys, so level 7 passes the limit.
  test.each([
    ['aliases', (below: string) => below],
    ['merge keys', (below: string) => `{<<: ${below}}`],
  ])('that %s multiply are refused at the line that passes the limit', (_, value) => {
    const fields = (below: string) => [...'abcdefghi'].map((key) => `${key}: ${value(below)}`).join(', ');
    const text = `a0: &a0 {x: x}\n${lines(30, (at) => `a${at + 1}: &a${at + 1} {${fields(`*a${at}`)}}`)}`;
    return expectTooLarge(text, /^f:8: With its aliases expanded, .*5 million values/);
  });

  test('include the length of a string that aliases repeat', () =>
    expectTooLarge(`a: &a ${'x'.repeat(64_000)}\nb: ${listOf(5000, '*a')}\n`, /^f:2: .*5 million values/));
});

test('an entry that cannot be read in parts is refused before it fills the memory', () =>
  expectTooLarge(`${POD}&key a: [${'x,'.repeat(400_000)}]\n`, /^f:5: .*If its key has an anchor/));

test('the 100,001st workload is refused', () =>
  expectTooLarge(
    `{"services": {\n${lines(100_001, (at) => `"s${at}": {"image": "web:1"},`)}"last": {}}}`,
    /^f:100002: .*more than 100,000 services and workloads/,
  ));
