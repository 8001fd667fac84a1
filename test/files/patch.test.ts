import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Document, parse, parseDocument, visit } from 'yaml';
import { parseDocuments } from '../../src/files/yaml/parse.js';
import { patchText } from '../../src/files/yaml/patch.js';
import { missedEditErrors } from '../../src/files/yaml/shadows.js';
import { SourceText } from '../../src/files/yaml/source-text.js';

const pause = async () => {};

async function patch(text: string, wanted: unknown) {
  const source = new SourceText(text, undefined);
  const revisions = [];
  for await (const document of parseDocuments(source, pause)) revisions.push({ document, wanted });
  return (await patchText(source, revisions, pause)).text;
}

const read = (text: string, version: '1.1' | '1.2' = '1.2') =>
  parse(text, { merge: true, maxAliasCount: -1, uniqueKeys: false, version });

describe('an edit', () => {
  test.each([
    ['keeps the comments around a value on the next line', 'a:\n  # why\n  x # z\n', 'a:\n  # why\n  v # z\n'],
    ['keeps the comment of a folded value', 'a: >- # c\n  x # text\nb: 1\n', 'a: v\n# c\nb: 1\n'],
    ['keeps the comment of a removed item', 'a:\n  - x # why\n  - z\n', 'a:\n  # why\n  - z\n'],
    ['keeps the comments in a removed block', 'a: 1\nb: # one\n  # two\n  c: "d # e"\n', 'a: 1\n# one\n# two\n'],
    ['keeps the comment of a changed value', 'a:   1 # one\nb: 2\n', 'a:   3 # one\nb: 2\n'],
    ['keeps the quotes of a changed value', `a: 'x'\nb: "y"\n`, `a: 'p'\nb: "q"\n`],
    ['fills an empty value', 'a: # none yet\nb: 2\n', 'a: # none yet\n  c: 1\nb: 2\n'],
    ['opens empty braces', 'a: {} # none\nb: []\n', 'a: # none\n  c: 1\nb:\n  - x\n'],
    ['empties a mapping', 'a: # was\n  c: 1\nb: 2\n', 'a: {} # was\nb: 2\n'],
    ['follows wide indentation', 'a:\n    b: 1\n', 'a:\n    b: 1\nc:\n    d:\n        - x\n'],
    ['follows dashes below their key', 'a:\n- 1\n', 'a:\n- 1\nb:\n- c: 1\n  d:\n  - 2\n'],
    ['stays below a commented-out item', 'a:\n  - 1\n  # - 2\n# end\n', 'a:\n  - 1\n  # - 2\nb: 1\n# end\n'],
    ['leaves the blank lines that `|+` keeps', 'a: |+\n  x\n\n', 'a: |+\n  x\n\nb: 1\n'],
    ['adds no line end to a `|` scalar that ends the file', 'a: 1\nb: |-\n  x', 'a: 1\nc: 1\nb: |-\n  x'],
    ['adds no final line end', 'a: 1', 'a: 1\nb: 2'],
    ['keeps CRLF', 'a:\r\n  - 1\r\nb: 2\r\n', 'a:\r\n  - 1\r\n  - 2\r\nc:\r\n  d: 1\r\n'],
    ['inserts into the middle of a list', '- a # 1\n- c # 3\n', '- z\n- a # 1\n- b\n- c # 3\n'],
    ['removes from the middle of a list', '- a\n- b\n- c # 3\n- d\n', '- a\n- c # 3\n'],
    [
      'pairs each item with the one most like it',
      '- k: [a] # 1\n- k: [b] # 2\n',
      '- k: [a, x] # 1\n- k:\n    - a\n    - z\n- k: [b, x] # 2\n',
    ],
    ['adds to the front of braces', '{ a: 1 }', '{ b: [x, z], a: 1 }'],
    ['keeps a trailing comma and a comment', 'a: [\n  x, # 1\n]\n', 'a: [\n  x, # 1\n  z,\n]\n'],
    ['keeps a comment between brackets', 'a: [\n  x, # 1\n  z\n]\n', 'a: [\n  x # 1\n  \n]\n'],
    ['follows JSON with tabs', '{\n\t"a": {}\n}', '{\n\t"b": [\n\t\t1\n\t],\n\t"a": {\n\t\t"c": "d"\n\t}\n}'],
    ['follows JSON on one line', '{"a":[1],"z":0}', '{"b":{"c":1},"a":[1,2]}'],
    ['changes the last of a repeated key', 'a: 1\na: 2\n', 'a: 1\na: 3\n'],
    ['merges an alias that differs', 'a: &a\n  x: 1\nb: *a\n', 'a: &a\n  x: 1\nb:\n  <<: *a\n  z: 2\n'],
    ['leaves an alias that wants the same', 'a: &a\n  x: 1\nb: *a\n', 'a: &a\n  x: 1\n  z: 2\nb: *a\n'],
    ['expands an alias that must not follow', 'a: &a\n  x: 0400\nb: *a\n', 'a: &a\n  x: 0400\n  z: 2\nb:\n  x: 0400\n'],
    [
      'copies an inherited field in its own spelling',
      `a: &a\n  d: {m: 0400, q: 'x', t: !!str 1, r: yes}\nb:\n  <<: *a\n`,
      `a: &a\n  d: {m: 0400, q: 'x', t: !!str 1, r: yes}\nb:\n  <<: *a\n  d:\n    m: 0400\n    q: 'x'\n    t: !!str 1\n    r: yes\n    z: 1\n`,
    ],
    ['overrides after a merge key, never before', 'a: &a {x: 1}\nb: {<<: *a}\n', 'a: &a {x: 1}\nb: {<<: *a, x: 2}\n'],
  ])('%s', async (_, before, after) => {
    expect((await patch(before, read(after))).replace(/ # image-placement: .*(\n +(?=\}))?/g, '')).toBe(after);
  });

  test('keeps lone CR line ends', async () => {
    expect(await patch('a: 1\rb: 2\r', { a: 1, c: [3] })).toBe('a: 1\rc:\r  - 3\r');
  });

  test('that cannot be proved right is refused', async () => {
    await expect(patch('z: 1\n? a\n', { z: 1, a: { b: 1 } })).rejects.toThrow(
      /^Line 1: This document cannot be edited/,
    );
  });
});

const tricky = [
  '386',
  'true',
  'no',
  'y',
  '10.0',
  '10.0.17763',
  '~',
  '',
  '1e3',
  'e3',
  '0x1f',
  '1:30',
  '2001-01-01',
  '<<',
];
const strings = fc.oneof(
  fc.constantFrom(...tricky, 'a: b', 'a #b', 'a:', '*a', '- a', "it's", '{"a":1}', 'a,b', 'x\ny\n', '\u0085', '\u2028'),
  fc.string({ unit: 'binary', maxLength: 4 }),
  fc.string({ maxLength: 6 }),
);

test('any text that is written reads back as that string under YAML 1.1 and 1.2', async () => {
  const files = fc.constantFrom('a: 1\n', '{ a: 1 }', '{"a": 1}');
  const property = fc.asyncProperty(files, strings, async (file, text) => {
    const wanted = { a: 1, k: { [`${text}`]: [text] } };
    const edited = await patch(file, wanted);
    expect(read(edited)).toEqual(wanted);
    if (text !== '<<') expect(read(edited, '1.1')).toEqual(wanted);
    expect(edited).toMatch(/^[ -~\n]*$/);
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test('any change to any document gives the wanted value, whatever its layout and sharing', async () => {
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof({ maxDepth: 3 }, fc.constantFrom(1, null, 'p', 'q r', 'x\ny\n', '386'), tie('map'), tie('list')),
    map: fc.dictionary(fc.constantFrom('a', 'b', 'c', 'd'), tie('value'), { noNullPrototype: true }),
    list: fc.array(tie('value'), { maxLength: 4 }),
  }));
  const dice = fc.infiniteStream(fc.noBias(fc.nat(99)));
  const property = fc.asyncProperty(fc.array(value, { minLength: 4, maxLength: 6 }), dice, async (parts, rolls) => {
    const roll = (): number => rolls.next().value;
    const part = () => parts[roll() % parts.length];
    const maps = () => parts.filter((item) => item?.constructor === Object);
    const shared = { a: parts, b: part(), c: { MERGE: maps()[0] ?? {}, a: part() }, d: { b: part(), MERGE: maps() } };
    const document = new Document(shared);
    visit(document, {
      Collection: (_, node) => void (node.flow = roll() < 20),
      Scalar: (key, node) => void (key !== 'key' && roll() < 15 && (node.comment = ' note')),
    });
    const layout = { indent: roll() < 50 ? 2 : 4, indentSeq: roll() < 50, lineWidth: roll() < 50 ? 20 : 0 };
    const yaml = document.toString({ ...layout, minContentWidth: 0 }).replaceAll('MERGE', '<<');
    // The library writes a few layouts that it cannot read back.
    fc.pre(parseDocument(yaml).errors.length === 0);
    const json = roll() < 20;
    const lines = json ? JSON.stringify(read(yaml), null, roll() % 3) : yaml;
    const text = roll() < 20 ? lines.replaceAll('\n', '\r\n') : lines;

    const mutate = (old: any): any => {
      if (roll() < 8) return part();
      if (typeof old !== 'object' || old === null || roll() < 20) return old;
      return mutateEntries(old);
    };
    const mutateEntries = (old: object) => {
      const entries = Object.entries(old).flatMap(([key, inner]) => [
        ...(roll() < 10 ? [[`new${key}`, part()]] : []),
        ...(roll() < 12 ? [] : [[key, mutate(inner)]]),
      ]);
      if (roll() < 20) entries.push(['last', part()]);
      return Array.isArray(old) ? entries.map(([, inner]) => inner) : Object.fromEntries(entries);
    };
    const wanted = { ...mutateEntries(read(text)), a: mutate(read(text).a) };

    const edited = await patch(text, wanted).catch((error) => {
      // late-merges.test.ts has the edits that kubectl would lose.
      fc.pre(!error.message.includes('"b" stands above a `<<`'));
      throw new Error(`${error.message}\n${text}\n${JSON.stringify(wanted)}`);
    });
    expect(json ? JSON.parse(edited) : read(edited)).toEqual(wanted);
    const source = new SourceText(edited, undefined);
    for await (const one of parseDocuments(source, pause)) expect(missedEditErrors(source, one)).toEqual([]);
  });
  await fc.assert(property, {
    seed: 1,
    numRuns: 150,
    endOnFailure: true,
  });
});
