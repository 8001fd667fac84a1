import { expect, test } from 'vitest';
import { readOptions } from '../../src/api/options.js';
import { readClusterFile } from '../../src/files/cluster-file.js';
import { deployment, imagesOf } from '../support/kubernetes.js';
import { imageOf } from '../support/swarm.js';

const read = (content: unknown, env = {}) =>
  readClusterFile(Buffer.from(typeof content === 'string' ? content : JSON.stringify(content)), {
    ...readOptions({ env }),
    filename: 'in.yml',
  });

test('a stack file gives its services by name, a skipped one too, and warns of one with no image', async () => {
  const stack = `
services:
  web: {image: "web:\${TAG}"}
  built: {build: .}
  frozen: {image: "old:1", deploy: {labels: [image-placement.skip=true]}}
`;
  const { objects, isTranslated, warnings } = await read(stack, { TAG: '2' });
  expect(objects.map((spec: any) => `${spec.Name} ${imageOf(spec)}`)).toEqual(['web web:2', 'frozen old:1']);
  expect([isTranslated, warnings]).toEqual([
    true,
    [{ code: 'NOT_AUDITED', message: expect.stringContaining('"built"') }],
  ]);
});

test('a variable is expanded in a manifest if it is set, and never in what a cluster has stored', async () => {
  const stored = { ...deployment('app:${TAG}'), metadata: { uid: '1' } };
  const { objects } = await read([deployment('app:${TAG}'), deployment('app:${UNSET}'), stored], { TAG: '2' });
  expect(objects.flatMap(imagesOf)).toEqual(['app:2', 'app:${UNSET}', 'app:${TAG}']);
});

test('several JSON values in a row, empty documents and a list with no kind are all read', async () => {
  const [one, list] = [JSON.stringify(deployment('a:1')), JSON.stringify({ items: [deployment('b:1')] })];
  for (const text of [`${one}\n${list}`, `---\n---\n${one}\n---\nvalues: 1\n---\n${list}\n`]) {
    expect((await read(text)).objects.flatMap(imagesOf)).toEqual(['a:1', 'b:1']);
  }
  expect((await read({ kind: 'List', items: [] })).objects).toEqual([]);
});

test.each([
  ['# nothing\n', /^in.yml: The file is empty/],
  ['values: 1', /^in.yml: This is not a stack file/],
  ['services: {web: {image: a, deploy: {mode: daily}}}', /^in.yml: services.web.deploy.mode must be/],
])('%j is refused with the cause', async (text, message) => {
  await expect(read(text)).rejects.toMatchObject({ code: 'INVALID_SPEC', message: expect.stringMatching(message) });
});
