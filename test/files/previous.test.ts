import { placeFile, RegistryClient } from 'image-placement';
import { describe, expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import { stack } from '../cli/support.js';
import { status } from '../support/faults.js';
import { startRegistry } from '../support/registry.js';
import { deployment, ON_ARM64, read, readAll, required } from './support.js';

async function setUp() {
  const registry = await startRegistry({ images: { 'app:1': ['linux/arm64'] } });
  const client = new RegistryClient({ retries: 0 });
  onTestFinished(() => client.close());
  const options = { sources: [client], fallback: { platforms: ['linux/amd64'] } };
  return { registry, image: `${registry.host}/app:1`, options, goDown: () => registry.inject(status(503)) };
}

const live = (object: any, namespace = 'shop') => ({
  ...object,
  metadata: { ...object.metadata, namespace, uid: '1', resourceVersion: '2' },
});
const listOf = (...items: object[]) => ({ apiVersion: 'v1', kind: 'List', items });
const codesOf = ({ warnings }: { warnings: { code: string }[] }) => warnings.map(({ code }) => code);

describe('in an outage, a workload that is rendered afresh keeps its placement and its pin', () => {
  test.each<[string, (placed: string) => any]>([
    ['the last placed file', (placed) => placed],
    ['its bytes in UTF-16', (placed) => Buffer.from(`\uFEFF${placed}`, 'utf16le')],
    ['helm get manifest', (placed) => `---\n# Source: shop/templates/web.yaml\n${placed}\n`],
    ['kubectl get -o yaml', (placed) => stringify(listOf(live(read(placed))))],
    ['kubectl get -o json', (placed) => JSON.stringify(live(read(placed)))],
    ['a live object', (placed) => live(read(placed))],
    ['a live list', (placed) => listOf(live(read(placed)))],
    ['several files', (placed) => ['', stack('other'), placed]],
  ])('from %s', async (_, asPrevious) => {
    const { image, options, goDown } = await setUp();
    const text = deployment('web', image);
    const first = await placeFile(text, { ...options, pin: true });
    expect(first.text).toMatch(/app:1@sha256:.*arm64/s);
    goDown();
    const again = await placeFile(text, { ...options, pin: true, previous: asPrevious(first.text) });
    expect([again.text, codesOf(again)]).toEqual([first.text, ['USED_PREVIOUS']]);
  });
});

test('a counterpart has the same kind, name and namespace', async () => {
  const { image, options, goDown } = await setUp();
  const placed = read((await placeFile(deployment('web', image), options)).text);
  goDown();
  const inShop = deployment('web\n  namespace: shop', image);
  const decide = async (text: string, ...previous: object[]) =>
    codesOf(await placeFile(text, { ...options, previous }));

  expect(await decide(inShop, live(placed, 'test'), live(placed))).toEqual(['USED_PREVIOUS']);
  expect(await decide(inShop, placed)).toEqual(['USED_PREVIOUS']);
  expect(await decide(deployment('web', image), live(placed), live(placed))).toEqual(['USED_PREVIOUS']);
  expect(await decide(inShop, live(placed, 'test'))).toEqual(['USED_FALLBACK']);
  expect(await decide(inShop, live({ ...placed, kind: 'StatefulSet' }))).toEqual(['USED_FALLBACK']);
  expect(await decide(deployment('api', image), live(placed))).toEqual(['USED_FALLBACK']);
  expect(await decide(deployment('web', image), live(placed, 'test'), live(placed))).toEqual([
    'USED_FALLBACK',
    'OPTION_IGNORED',
  ]);
});

test('a Job whose tag gained a platform stays as it is', async () => {
  const { registry, image, options } = await setUp();
  const job = deployment('migrate', image).replace('apps/v1', 'batch/v1').replace('Deployment', 'Job');
  const first = await placeFile(job, options);
  registry.push('app:1', ['linux/amd64', 'linux/arm64']);

  const afresh = await placeFile(job, options);
  expect(required(read(afresh.text).spec.template.spec, 'kubernetes.io/arch')).toEqual([['amd64', 'arm64']]);
  for (const previous of [first.text, live(read(first.text))]) {
    const again = await placeFile(job, { ...options, previous });
    expect([readAll(again.text), codesOf(again)]).toEqual([readAll(first.text), ['PLACEMENT_IMMUTABLE']]);
  }
});

test('a stack file finds its services in the last placed file, and in docker service inspect', async () => {
  const { image, options, goDown } = await setUp();
  const first = await placeFile(stack(image), options);
  const { deploy } = read(first.text).services.web;
  const inspected = (name: string) => ({
    ID: 'x',
    Version: { Index: 1 },
    Spec: {
      Name: `${name}_web`,
      Labels: { ...deploy.labels, 'com.docker.stack.namespace': name },
      TaskTemplate: { ContainerSpec: { Image: image }, Placement: { Constraints: ON_ARM64 } },
    },
  });
  goDown();
  for (const previous of [first.text, JSON.stringify([inspected('shop')])]) {
    expect((await placeFile(stack(image), { ...options, previous })).text).toBe(first.text);
  }
  const twoStacks = await placeFile(stack(image), { ...options, previous: [inspected('shop'), inspected('test')] });
  expect(twoStacks.warnings.at(-1)).toMatchObject({
    code: 'OPTION_IGNORED',
    message: expect.stringContaining('shop, test'),
  });
});

test('an image with a variable keeps its record in an outage, though Docker has pinned it', async () => {
  const { image, options, goDown } = await setUp();
  const [text, env] = [stack('$IMAGE'), { IMAGE: image }];
  const first = await placeFile(text, { ...options, env });
  const TaskTemplate = {
    ContainerSpec: { Image: `${image}@sha256:${'1'.repeat(64)}` },
    Placement: { Constraints: ON_ARM64 },
  };
  const previous = { Name: 'web', Labels: read(first.text).services.web.deploy.labels, TaskTemplate };
  goDown();
  expect((await placeFile(text, { ...options, env, previous })).text).toBe(first.text);
});

test.each(['', '\n', '[]\n', 'apiVersion: v1\nitems: []\nkind: List\n'])(
  'before the first deployment, %j is no error',
  async (previous) => {
    const { image, options } = await setUp();
    expect(await placeFile(stack(image), { ...options, previous })).toMatchObject({ changed: true, warnings: [] });
  },
);

test.each([
  ['a path', 'live.yaml', /^previous: This is not/],
  ["kubectl's table", 'NAME   READY\nweb    1/1\n', /^previous: This is not/],
  ['a number', 7, /`previous` must be/],
])('%s is refused', async (_, previous: any, message) => {
  await expect(placeFile(stack('app'), { sources: [], previous })).rejects.toThrow(message);
});
