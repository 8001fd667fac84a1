import { findImagesInFile, placeFile } from 'image-placement';
import { expect, test } from 'vitest';
import { stack } from '../cli/support.js';
import { VARIABLE_FORMS, VARIABLES } from './docker-variables.js';
import { deployment } from './support.js';

const options = { env: VARIABLES, sources: [], overrides: { '*': ['linux/amd64'] } };

test.each(VARIABLE_FORMS)(
  '%s is %s, with a warning if docker stack deploy reads %s',
  async (written, compose, docker) => {
    const { results, warnings } = await placeFile(stack(written), options);
    expect(results[0].images).toMatchObject([{ image: compose }]);
    const message = expect.stringContaining(docker === undefined ? 'refuses it' : `reads "${docker}"`);
    expect(warnings).toEqual(docker === compose ? [] : [{ code: 'AMBIGUOUS_TEXT', message }]);
  },
);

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
