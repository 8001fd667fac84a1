import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseChallenges } from '../../src/sources/registry/token-service.js';
import { parseRetryAfter } from '../../src/http/retry.js';

const parse = (header: string) =>
  parseChallenges(header).map(({ scheme, params }) => [scheme, Object.fromEntries(params)]);
const seeded = { seed: 7235, numRuns: 300 };

test.each([
  ['', []],
  ['Basic', [['basic', {}]]],
  ['BASIC realm="Sonatype Nexus"', [['basic', { realm: 'Sonatype Nexus' }]]],
  [
    'bearer realm=https://r.example/t?a=b,service=gcr.io',
    [['bearer', { realm: 'https://r.example/t?a=b', service: 'gcr.io' }]],
  ],
  ['Bearer scope="repository:a:pull,push", Realm = "r"', [['bearer', { scope: 'repository:a:pull,push', realm: 'r' }]]],
  ['Bearer scope=repository:a:pull,push,realm=r', [['bearer', { scope: 'repository:a:pull,push', realm: 'r' }]]],
  ['Bearer realm="r",scope="",service=', [['bearer', { realm: 'r', scope: '', service: '' }]]],
  ['Bearer realm="a",realm="b"', [['bearer', { realm: 'a' }]]],
  ['Bearer realm="never closed', [['bearer', { realm: 'never closed' }]]],
  ['realm="no scheme"', []],
  [
    'Bearer realm="r",scope="*",Basic realm="say \\"hi\\""',
    [
      ['bearer', { realm: 'r', scope: '*' }],
      ['basic', { realm: 'say "hi"' }],
    ],
  ],
])('parses %j', (header, expected) => {
  expect(parse(header)).toEqual(expected);
});

test('reads back any list of challenges, in any spacing and case', () => {
  const word = fc.stringMatching(/^[a-z][a-z_-]{0,8}$/);
  const challenge = fc.tuple(word, fc.dictionary(word, fc.string(), { maxKeys: 4, noNullPrototype: true }));
  const gap = fc.constantFrom('', ' ', '\t ');
  fc.assert(
    fc.property(
      fc.array(challenge, { maxLength: 3 }),
      gap,
      fc.boolean(),
      fc.boolean(),
      (challenges, space, upper, bare) => {
        const spell = (name: string) => (upper ? name.toUpperCase() : name);
        const write = (value: string) =>
          bare && /^[\w.:/-]+$/.test(value) ? value : `"${value.replace(/["\\]/g, '\\$&')}"`;
        const header = challenges
          .map(([scheme, params]) => {
            const pairs = Object.entries(params).map(
              ([name, value]) => `${spell(name)}${space}=${space}${write(value)}`,
            );
            return `${spell(scheme)} ${pairs.join(`${space},${space}`)}`;
          })
          .join(`,${space}`);
        expect(parse(header)).toEqual(challenges);
      },
    ),
    seeded,
  );
});

test('any text gives only schemes that occur in it', () => {
  const noise = fc.string({ unit: fc.constantFrom('a', 'B', ' ', ',', '=', '"', '\\', '\0', 'é'), maxLength: 60 });
  fc.assert(
    fc.property(noise, (header) =>
      parseChallenges(header).every(({ scheme }) => scheme && header.toLowerCase().includes(scheme)),
    ),
    seeded,
  );
});

test.each(['a="', ' ', '\\"', 'a ', '='])('a very long run of %j does not hang', (unit) => {
  expect(parseChallenges(`Bearer realm="r",${unit.repeat(50_000)}`)[0]?.params.get('realm')).toBe('r');
});

test.each([
  ['3', 3000],
  [' 0.5 ', 500],
  ['Wed, 21 Oct 2015 07:28:05 GMT', 5000],
  ['Wed, 21 Oct 2015 07:00:00 GMT', 0],
  ['1445412487', 7000],
  ['-1', undefined],
  ['soon', undefined],
  [undefined, undefined],
])('Retry-After %j means %j ms', (value, expected) => {
  expect(parseRetryAfter(value, 'Wed, 21 Oct 2015 07:28:00 GMT')).toBe(expected);
});
