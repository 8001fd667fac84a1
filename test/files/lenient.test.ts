import { placeFile } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { LENIENT_FORMS, podWith, stackWith } from './lenient-forms.js';
import { deployment, lostLines, required, useRegistry } from './support.js';

const { at } = useRegistry();

describe.each(LENIENT_FORMS)('%s', (_, lines, value) => {
  test('is read in a pod, and no line changes', async () => {
    const before = podWith(lines, at('REG/arm:1'));
    const { text, results } = await placeFile(before);
    const { spec } = results[0].spec as any;
    expect([spec.containers[0].args, required(spec, 'kubernetes.io/arch')]).toEqual([value, [['arm64']]]);
    expect(lostLines(before, text)).toEqual([]);
    expect((await placeFile(text)).changed).toBe(false);
  });

  test('ends a service, and no line changes', async () => {
    const before = stackWith(lines, at('REG/arm:1'));
    const { text } = await placeFile(before);
    expect(text.slice(0, before.length)).toBe(before);
    expect(text.slice(before.length)).toMatch(/^ {4}deploy:\n.*node.platform.arch==aarch64/s);
  });
});

test('a quoted string that goes on at its key, in a ConfigMap, does not fail the file', async () => {
  const configMap = 'apiVersion: v1\nkind: ConfigMap\ndata:\n  motd: "Hello\n  there"\n---\n';
  const { text, changed } = await placeFile(configMap + deployment('a', at('REG/amd:1')));
  expect([changed, text.slice(0, configMap.length)]).toEqual([true, configMap]);
});

test.each([
  ['a Markdown fence', '```yaml\nservices:\n  a:\n    image: a\n```\n', /^f:1: .*Markdown code fence/],
  ['no-break spaces', 'services:\n  a:\n\u00a0\u00a0\u00a0\u00a0image: a\n', /^f:3: .*no-break space/],
  ['a no-break space after a dash', 'kind: Pod\nspec:\n  containers:\n  -\u00a0image: a\n', /^f:4: .*no-break space/],
  ['a line comment in JSON', '{\n  // the pod\n  "kind": "Pod"\n}\n', /^f:2: .*JSON has no comments/],
  ['a comment above JSON', '// the pod\n{"kind":"Pod"}\n', /^f:1: .*JSON has no comments/],
  ['a block comment in JSON', '{\n  "kind": "Pod", /* the pod */\n  "spec": {}\n}\n', /^f:2: .*JSON has no comments/],
  ['a quote that is never closed', 'services:\n  a:\n    image: "a\n  b:\n    image: b\n', /^f:3: .*quote/],
  [
    'a bracket that is never closed',
    'services:\n  a:\n    command: [a\n  b:\n    image: b\n',
    /^f:\d: This is not valid/,
  ],
])('%s is named', async (_, text, message) => {
  await expect(placeFile(text, { filename: 'f', sources: [] })).rejects.toMatchObject({
    code: 'INVALID_SPEC',
    message: expect.stringMatching(message),
  });
});
