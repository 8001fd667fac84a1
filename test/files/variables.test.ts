import { findImagesInFile, placeFile } from 'image-placement';
import { expect, test } from 'vitest';
import { stack } from '../cli/support.js';
import { VARIABLE_FORMS, VARIABLES } from './docker-variables.js';
import { deployment } from './support.js';

const options = { env: VARIABLES, sources: [], overrides: { '*': ['linux/amd64'] } };

test.each(VARIABLE_FORMS)(
  '%s is %s, unless docker stack deploy reads another image: %s',
  async (written, compose, docker) => {
    const placing = placeFile(stack(written), options);
    if (docker === undefined || docker === compose) {
      expect(await placing).toMatchObject({ results: [{ images: [{ image: compose }] }], warnings: [] });
    } else {
      const message = expect.stringContaining(
        `Line 3: service web: image is "${compose}" to Compose, but "${docker}" to`,
      );
      await expect(placing).rejects.toMatchObject({ code: 'INVALID_SPEC', message });
    }
  },
);

test('a constraint that Docker reads in another way is an error', async () => {
  const text = `${stack('app')}    deploy:\n      placement:\n        constraints: [node.labels.pool==$APP-big]\n`;
  await expect(placeFile(text, options)).rejects.toThrow(/^Line 6: .*constraints\[0\] is "node.labels.pool==app-big"/);
});

test.each(['    hostname: $APP-1\n', '    volumes: [$APP-data:/data]\n'])(
  '%j is no matter for placing',
  async (line) => {
    expect(await placeFile(stack('app') + line, options)).toMatchObject({ changed: true, warnings: [] });
  },
);

test('such a text is no error in `previous`, or in a Kubernetes file', async () => {
  const previous = stack('nginx:$TAG-alpine');
  expect((await placeFile(stack('nginx:7'), { ...options, previous })).changed).toBe(true);
  expect(await findImagesInFile(deployment('a', 'nginx:$TAG-alpine'), options)).toEqual(['nginx:7-alpine']);
});

test("Flux's ${TAG:=1} is expanded, with no warning in a Kubernetes file", async () => {
  const text = deployment('a', 'app:${NO:=1}-${TAG:=1}');
  expect(await findImagesInFile(text, options)).toEqual(['app:1-7']);
  expect((await placeFile(text, options)).warnings).toEqual([]);
});

test.each([
  ['extends', 'services:\n  a:\n    extends: { file: base.yml, service: a }\n'],
  ['extends beside an image', 'services:\n  a:\n    image: a\n    extends: b\n  b:\n    image: b\n'],
  ['include', 'include: [other.yml]\nservices:\n  a:\n    image: a\n'],
  ['include alone', 'include: [other.yml]\n'],
])('%s gives NOT_PLACED, and names the command that merges', async (_, text) => {
  expect((await placeFile(text, options)).warnings).toEqual([
    { code: 'NOT_PLACED', message: expect.stringContaining('`docker compose config`') },
  ]);
});

test('findImagesInFile lists each image once, in order, and follows repin', async () => {
  const pinned = `b:2@sha256:${'1'.repeat(64)}`;
  const text = ['a:$TAG', pinned, 'a:7'].map((image, at) => deployment(`d${at}`, image)).join('---\n');
  expect(await findImagesInFile(Buffer.from(text), { env: VARIABLES })).toEqual(['a:7', pinned]);
  expect(await findImagesInFile(text, { env: VARIABLES, repin: true })).toEqual(['a:7', 'b:2']);
  await expect(findImagesInFile(text, { filename: 'f' })).rejects.toThrow(/^f:10: .*TAG/);
});

test.each([
  ['${A:-${B:-arm}}', {}],
  ['${A:-${UNSET}}', { A: 'arm' }],
  ['${A:-${UNSET:?no}}', { A: 'arm' }],
])('the nested %s is expanded in a Kubernetes file', async (image, env) => {
  expect(await findImagesInFile(deployment('a', image), { env })).toEqual(['arm']);
});
