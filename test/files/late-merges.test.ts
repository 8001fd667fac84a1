import { placeFile } from 'image-placement';
import { expect, test } from 'vitest';
import { deployment } from './support.js';

const options = { sources: [], overrides: { arm: ['linux/arm64'], '*': ['linux/amd64'] } };
const pod = (lines: string) => `kind: Pod\nspec:\n  containers: [{ image: arm }]\n${lines}`;
const service = (lines: string) => `services:\n  a:\n    image: arm\n${lines}`;

test.each([
  ['an image', deployment('a', 'arm', '        <<: { name: other, image: amd }\n'), 10],
  ['an image in an anchor', 'kind: Pod\nx: &c { image: arm, <<: { image: amd } }\nspec: { containers: [*c] }', 2],
  ['a list of containers', pod('  <<: { containers: [{ image: amd }] }\n'), 3],
  ['an empty list of containers', pod('  initContainers: []\n  <<: { initContainers: [{ image: amd }] }\n'), 4],
  ['a selector', pod('  nodeSelector: {}\n  <<: { nodeSelector: { kubernetes.io/arch: amd64 } }\n'), 4],
  [
    'a RuntimeClass',
    'kind: RuntimeClass\nmetadata: { name: a }\nhandler: a\nscheduling: {}\n<<: { scheduling: { nodeSelector: { a: b } } }\n',
    4,
  ],
  [
    'an affinity that we would add to',
    pod('  affinity: { podAffinity: {} }\n  <<: { affinity: { podAffinity: {} } }\n'),
    4,
  ],
  ["a service's image", service('    <<: { image: amd }\n'), 3],
  ['a deploy that we would add to', service('    deploy: { replicas: 2 }\n    <<: { deploy: { replicas: 1 } }\n'), 4],
  [
    'a deploy that only placing gives to the merged service',
    'services:\n  a: &a\n    image: arm\n  b:\n    deploy: { replicas: 2 }\n    <<: *a\n',
    5,
  ],
])('%s above a merge that replaces it is an error', async (_, text, line) => {
  await expect(placeFile(text, options)).rejects.toMatchObject({
    code: 'INVALID_SPEC',
    message: expect.stringMatching(new RegExp(`^Line ${line}: .*Move the \`<<\` above it`)),
  });
});

test.each([
  ['another field of a container', deployment('a', 'arm', '        tty: true\n        <<: { tty: false }\n')],
  ['the same image', deployment('a', 'arm', '        <<: { image: arm }\n')],
  ['an image below the merge', 'kind: Pod\nspec:\n  containers: [{ <<: { image: amd }, image: arm }]\n'],
  ['another field of a service', service('    user: a\n    <<: { user: b }\n')],
  ['another object', `kind: ConfigMap\ndata: { image: a, <<: { image: b } }\n---\n${pod('')}`],
])('%s is placed with no word of it', async (_, text) => {
  expect(await placeFile(text, options)).toMatchObject({ results: [{ images: [{ image: 'arm' }] }], warnings: [] });
});

test('a key above a merge is no error in `previous`', async () => {
  const previous = deployment('a', 'arm', '        <<: { image: amd }\n');
  expect((await placeFile(deployment('a', 'arm'), { ...options, previous })).changed).toBe(true);
});
