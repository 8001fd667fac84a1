import { readFileSync } from 'node:fs';
import { placeFile } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { parseDocument } from 'yaml';
import { failure } from '../support/outcomes.js';
import { ON_ARM64, read, useRegistry } from './support.js';

const { at } = useRegistry();

const place = async (text: string, options?: object) => (await placeFile(at(text), { filename: 'f', ...options })).text;
const stack = (shared: string, service: string) => `x-shared: &shared\n${shared}\nservices:\n  web:${service}\n`;
const INHERITS = '\n    <<: *shared\n    image: REG/amd:1';

describe('an edit of an anchor after placing', () => {
  test.each([
    ['an inherited deploy', stack('  deploy:\n    replicas: 2', INHERITS), 'replicas: 2', 'replicas: 3'],
    ['a deploy that the anchor gains', stack('  user: a', INHERITS), 'user: a', 'deploy: { replicas: 3 }'],
    [
      'the labels of an aliased deploy',
      stack('  labels: { team: a }', '\n    image: REG/amd:1\n    deploy: *shared'),
      'team: a',
      'team: b',
    ],
    [
      'an aliased list of constraints',
      stack(
        '  - node.role==worker',
        '\n    image: REG/amd:1\n    deploy:\n      placement:\n        constraints: *shared',
      ),
      'worker',
      'manager',
    ],
    ['an inherited image that was pinned', stack('  image: REG/amd:1', '\n    <<: *shared'), 'amd:1\n', 'arm:1\n'],
    [
      'a service between braces',
      stack('  deploy: { replicas: 2 }', ' { <<: *shared, image: "REG/amd:1" }'),
      'replicas: 2',
      'replicas: 3',
    ],
    [
      "a pod's inherited affinity",
      'kind: Pod\nx: &shared\n  affinity: { podAffinity: {} }\nspec:\n  <<: *shared\n  containers:\n    - image: REG/amd:1\n',
      'podAffinity',
      'podAntiAffinity',
    ],
  ])('is not lost silently: %s', async (_, file, before, after) => {
    const placed = await place(file, { pin: true });
    expect(await place(placed, { pin: true })).toBe(placed);
    expect(await failure(place(placed.replace(before, after), { pin: true }))).toMatchObject({
      code: 'INVALID_SPEC',
      message: expect.stringMatching(/^f:\d+: .* hides a later edit of what (<<|\*shared) brings in/),
    });
  });

  test('is noticed after a formatter has moved the comment to the next line', async () => {
    const formatted = String(parseDocument(await place(stack('  deploy:\n    replicas: 2', INHERITS))));
    expect(formatted).toMatch(/deploy:\n +# image-placement/);
    expect((await failure(place(formatted.replace('replicas: 2', 'replicas: 3')))).message).toContain('hides');
  });

  test('arrives by itself in a field that is merged', async () => {
    const placed = await place(stack('  deploy: &deploy\n    replicas: 2', INHERITS));
    const again = await place(placed.replace('replicas: 2', 'replicas: 3'));
    expect(read(again).services.web.deploy.replicas).toBe(3);
  });

  test('of a field that is not shadowed, or of the copy alone, is no error', async () => {
    const placed = await place(stack('  user: a\n  deploy:\n    replicas: 2', INHERITS));
    const edited = placed.replace('user: a', 'user: b').replace('      replicas: 2', '      replicas: 5');
    expect(await place(edited)).toBe(edited);
  });

  test('is settled in either way that the error gives', async () => {
    const placed = await place(stack('  deploy:\n    replicas: 2', INHERITS));
    const edited = placed.replaceAll('replicas: 2', 'replicas: 3');
    const [checksum] = /\w{8}(?=\.$)/.exec((await failure(place(edited))).message)!;
    const [withChecksum, withoutCopy] = [edited.replace(/(?<=<< )\w{8}/, checksum), edited.split('    deploy: #')[0]];
    for (const text of [withChecksum, withoutCopy]) expect(await place(text)).toBe(withChecksum);
  });

  test('is no error if placing made it', async () => {
    const file = 'services:\n  web: &web\n    image: REG/amd:1\n  job:\n    <<: *web\n    image: REG/both:1\n';
    const moved = await place((await place(file)).replace(/image: \S+amd:1/, 'image: REG/arm:1'));
    expect(read(moved).services.web.deploy.placement.constraints).toEqual(ON_ARM64);
    expect(await place(moved)).toBe(moved);
  });
});

test("the comment goes with the value, and the user's own comment stays", async () => {
  const file = stack('  user: a', INHERITS);
  const placed = (await place(file)).replace(/shadows << \w+/, '$& # mine');
  expect(await place(placed, { overrides: { '*': 'any' } })).toBe(`${at(file)}    # mine\n`);
});

test('a stored comment is read', async () => {
  const stored = readFileSync(new URL('../fixtures/v2.0/shadows.yml', import.meta.url), 'utf8');
  const options = { overrides: { '*': ['linux/amd64'] }, sources: [] };
  expect(await place(stored, options)).toBe(stored);
  expect((await failure(place(stored.replace('replicas: 2', 'replicas: 3'), options))).message).toContain('hides');
});
