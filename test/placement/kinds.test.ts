import { audit, checkSwarmNodes, findImages, placeFile, placeService, placeWorkload } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD } from '../support/answers.js';
import { deployment } from '../support/kubernetes.js';
import { failure } from '../support/outcomes.js';
import { service } from '../support/swarm.js';

const options = { sources: [], overrides: { '*': [AMD] } };
const errorOf = (work: () => unknown) => failure((async () => work())());

describe.each<[string, any]>([
  ['an ECS task definition', { family: 'web', containerDefinitions: [{ name: 'web', image: 'app:1' }] }],
  ['a parsed Compose or stack file', { name: 'shop', services: { web: { image: 'app:1' } } }],
  ['a Nomad job', { Job: { TaskGroups: [] } }],
  ["a Docker container's configuration", { Image: 'app:1', Labels: {} }],
  ['only the `TaskTemplate` of a Swarm service', { ContainerSpec: { Image: 'app:1' } }],
  ['an object with the keys app, picture', { app: 'web', picture: 'app:1' }],
])('%s is named in the error', (title, value) => {
  test.each<[string, () => unknown]>([
    ['placeService', () => placeService(value, options)],
    ['placeWorkload', () => placeWorkload(value, options)],
    ['findImages', () => findImages(value)],
    ['checkSwarmNodes', () => checkSwarmNodes({ spec: value }, [])],
  ])('of %s', async (_, work) => {
    expect(await errorOf(work)).toMatchObject({
      code: 'INVALID_SPEC',
      message: expect.stringContaining(`is ${title}.`),
    });
  });

  test('of its item in an audit', async () => {
    const { items } = await audit([value, service()], { ...options, fleet: [AMD] });
    expect(items).toMatchObject([
      { status: 'unknown', warnings: [{ code: 'NOT_AUDITED', message: expect.stringContaining(title) }] },
      { status: 'ok' },
    ]);
  });
});

test('a spec of either scheduler that has no image comes back unchanged', async () => {
  for (const spec of [{}, { Name: 'web', Labels: {} }]) expect((await placeService(spec, options)).spec).toBe(spec);
  for (const object of [{}, { metadata: {}, data: {} }])
    expect((await placeWorkload(object, options)).spec).toBe(object);
});

test('an object with no kind is not taken for a service', async () => {
  const error = await errorOf(() => placeService({ ...deployment(), kind: undefined } as any, options));
  expect(error.message).toContain('Use `placeWorkload`');
});

describe('Docker reads field names in any case', () => {
  const ContainerSpec = { Image: 'app:1' };

  test.each<[any, string]>([
    [{ TaskTemplate: { ContainerSpec: { image: 'app:1' } } }, 'TaskTemplate.ContainerSpec.image must be spelled Image'],
    [{ TaskTemplate: { containerSpec: ContainerSpec } }, 'TaskTemplate.containerSpec must be spelled ContainerSpec'],
    [{ tasktemplate: { ContainerSpec } }, 'tasktemplate must be spelled TaskTemplate'],
    [{ labels: {}, TaskTemplate: { ContainerSpec } }, 'labels must be spelled Labels'],
    [
      { TaskTemplate: { ContainerSpec, Placement: { constraints: ['a==b'] } } },
      'constraints must be spelled Constraints',
    ],
    [{ TaskTemplate: { ContainerSpec, Placement: { Platforms: [{ os: 'linux' }] } } }, '[0].os must be spelled OS'],
  ])('a field that placing writes is refused in another case: %j', async (spec, message) => {
    const expected = { code: 'INVALID_SPEC', message: expect.stringContaining(message) };
    expect(await errorOf(() => placeService(spec, options))).toMatchObject(expected);
    expect(await errorOf(() => findImages(spec))).toMatchObject(expected);
    expect(await errorOf(() => placeFile(JSON.stringify(spec), options))).toMatchObject(expected);
  });

  test('a field that placing only reads counts in any case', async () => {
    const { spec } = await placeService<any>({ mode: { global: {} }, TaskTemplate: { ContainerSpec } }, options);
    expect(spec.TaskTemplate.Placement.Constraints).toEqual(['node.platform.os==linux', 'node.platform.arch==x86_64']);
    const withPipe = { TaskTemplate: { ContainerSpec: { ...ContainerSpec, mounts: [{ type: 'npipe' }] } } };
    expect((await errorOf(() => placeService(withPipe, options))).code).toBe('NO_COMMON_PLATFORM');
  });
});

test('a login in a key is not shown', async () => {
  const { message } = await errorOf(() => findImages({ 'https://bob:hunter2@registry.example': {} } as any));
  expect(message).toContain('***@registry.example');
  expect(message).not.toContain('hunter2');
});

test("another format's taskTemplate passes through a file", async () => {
  const text = 'taskTemplate: { image: x }\n---\nkind: Secret\n';
  expect((await placeFile(text, options)).text).toBe(text);
});

test('a malformed list makes only its own item of an audit unknown', async () => {
  const { items } = await audit([{ kind: 'List', items: 3 }, service()], { ...options, fleet: [AMD] });
  expect(items).toMatchObject([
    { status: 'unknown', warnings: [{ message: 'items must be a list.' }] },
    { status: 'ok' },
  ]);
});
