import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { placeFile, type PlaceFileOptions } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { samples } from '../support/samples.js';
import { deployment, lostLines, read, readAll, required, useRegistry } from './support.js';

const fixture = useRegistry();
const { at } = fixture;
const ARCH = 'kubernetes.io/arch';

async function place(template: string, options: PlaceFileOptions = {}) {
  const input = at(template);
  const placed = await placeFile(input, options);
  expect(await placeFile(placed.text, options)).toMatchObject({ text: placed.text, changed: false });
  return { ...placed, lost: lostLines(input, placed.text) };
}

const podOf = (workload: any) => workload.spec.template.spec;

describe('Kubernetes', () => {
  test('each workload is placed, and other documents pass through', async () => {
    const other = 'apiVersion: example.com/v1\nkind: Thing\nspec: {containers: [{image: "${UNSET}"}]}\n';
    const documents = [
      '# Source: empty.yaml\n',
      deployment('a', 'REG/amd:1'),
      '',
      other,
      'note: 1\n',
      deployment('b', 'REG/both:1'),
    ];
    const { text, results, lost } = await place(`---\n${documents.join('---\n')}...\n`);
    const objects = readAll(text);
    expect(required(podOf(objects[1]), ARCH)).toEqual([['amd64']]);
    expect(required(podOf(objects[5]), ARCH)).toEqual([['amd64', 'arm64']]);
    expect(results).toMatchObject([
      { kind: 'Deployment', name: 'a', line: 4 },
      { kind: 'Deployment', name: 'b', line: 22 },
    ]);
    expect(lost).toEqual([]);
  });

  test('a file with no workload comes back as it is', async () => {
    const text = 'apiVersion: v1\nkind: ConfigMap\n';
    expect(await placeFile(text)).toEqual({ text, results: [], warnings: [], changed: false });
  });

  test('defilantech/LLMKube#1584: each of the user’s terms is narrowed where it stands', async () => {
    const affinity = `      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions: # fast
              - {key: pool, operator: In, values: [gpu]}
            - matchExpressions: # cheap
              - {key: pool, operator: In, values: [spot]}
`;
    const { text, lost } = await place(deployment('a', 'REG/mixed:1', affinity));
    const pod = podOf(read(text));
    const systems = required(pod, 'kubernetes.io/os');
    const pairs = required(pod, 'pool').map((pool, term) => `${pool} ${systems[term]}`);
    expect(pairs.sort()).toEqual(['gpu linux', 'gpu windows', 'spot linux', 'spot windows']);
    expect(lost).toEqual([]);
  });

  test('386 stays a string', async () => {
    const { text } = await place(deployment('a', 'app'), { sources: [], overrides: { app: ['linux/386'] } });
    expect(required(podOf(read(text)), ARCH)).toEqual([['386']]);
  });

  test('a RuntimeClass anywhere in the file applies, and outranks the cluster’s', async () => {
    const runtimeClass = (arch: string) =>
      `apiVersion: node.k8s.io/v1\nkind: RuntimeClass\nmetadata: {name: vm}\nhandler: vm\nscheduling: {nodeSelector: {${ARCH}: ${arch}}}\n`;
    const workload = deployment('a', 'REG/both:1', '      runtimeClassName: vm\n');
    const runtimeClasses = [read(runtimeClass('amd64'))];
    const own = await place(`${workload}---\n${runtimeClass('arm64')}`, { runtimeClasses });
    const given = await place(workload, { runtimeClasses });
    expect(own.results[0]?.platforms).toEqual([{ os: 'linux', architecture: 'arm64' }]);
    expect(given.results[0]?.platforms).toEqual([{ os: 'linux', architecture: 'amd64' }]);
  });

  test('an image with a variable stays unpinned beside one that is pinned', async () => {
    const sidecar = '      - name: side\n        image: REG/both:1\n';
    const { text } = await place(deployment('a', 'REG/${NAME}:1', sidecar), { env: { NAME: 'arm' }, pin: true });
    const pod = podOf(read(text));
    expect(pod.containers.map(({ image }: any) => image)).toEqual([
      at('REG/${NAME}:1'),
      expect.stringMatching(/@sha256:/),
    ]);
    expect(required(pod, ARCH)).toEqual([['arm64']]);
  });

  test('a repeated key is taken as kubectl takes it', async () => {
    const { text } = await place(deployment('a', 'REG/amd:1', '        image: REG/arm:1\n'));
    expect(required(podOf(read(text)), ARCH)).toEqual([['arm64']]);
  });

  test('labels that a selector shares through an anchor stay as they are', async () => {
    const { text } = await place(`apiVersion: apps/v1
kind: Deployment
metadata: &meta
  labels: &labels {app: a}
spec:
  selector: {matchLabels: *labels}
  template:
    metadata: *meta
    spec: {containers: [{name: a, image: REG/amd:1}]}
`);
    const { metadata, spec } = read(text);
    expect([metadata, spec.selector]).toEqual([{ labels: { app: 'a' } }, { matchLabels: { app: 'a' } }]);
    expect(spec.template.metadata).toEqual({ labels: { app: 'a' }, annotations: expect.any(Object) });
  });

  test('a List, an array and a stream of JSON are placed, with no line changed', async () => {
    const items = [read(deployment('a', 'REG/amd:1')), read(deployment('b', 'REG/arm:1'))];
    const json = (value: unknown) => `${JSON.stringify(value, null, 4)}\n`;
    const layouts: [string, (text: string) => any[]][] = [
      [json({ apiVersion: 'v1', kind: 'List', items }), (text) => JSON.parse(text).items],
      [json(items), JSON.parse],
      [items.map(json).join(''), (text) => text.split(/(?<=^}\n)/m).map((part) => JSON.parse(part))],
    ];
    for (const [input, itemsOf] of layouts) {
      const { text, lost, results } = await place(input);
      expect(itemsOf(text).map((item) => required(podOf(item), ARCH))).toEqual([[['amd64']], [['arm64']]]);
      expect([lost, results.length]).toEqual([[], 2]);
    }
  });

  test('a bare pod spec is placed', async () => {
    const { text } = await place('containers:\n- image: REG/arm:1\n');
    expect(required(read(text), ARCH)).toEqual([['arm64']]);
  });

  test('a thousand documents are placed', async () => {
    const { results } = await placeFile(at(deployment('a', 'REG/amd:1', '---\n').repeat(1000)));
    expect(results.at(-1)).toMatchObject({ line: 999 * 11 + 1, changed: true });
  });
});

describe('service JSON', () => {
  const spec = { Name: 'web', Labels: {}, TaskTemplate: { ContainerSpec: { Image: 'REG/both:1' }, Placement: {} } };
  const platforms = [
    { Architecture: 'amd64', OS: 'linux' },
    { Architecture: 'arm64', OS: 'linux' },
  ];

  test('a spec gains Platforms, and no digest', async () => {
    const { TaskTemplate } = JSON.parse((await place(JSON.stringify(spec))).text);
    expect(TaskTemplate).toEqual({ ContainerSpec: { Image: at('REG/both:1') }, Placement: { Platforms: platforms } });
  });

  test('in what `docker service inspect` prints, only Spec changes, and large numbers keep their digits', async () => {
    const inspected = JSON.stringify([{ ID: 'x', Version: { Index: 'BIG' }, Spec: spec, PreviousSpec: spec }], null, 4);
    const { text } = await place(inspected.replace('"BIG"', '18446744073709551615'), { pin: true });
    const [{ Spec, PreviousSpec }] = JSON.parse(text);
    expect(Spec.TaskTemplate.Placement.Platforms).toEqual(platforms);
    expect(Spec.TaskTemplate.ContainerSpec.Image).toMatch(/both:1@sha256:/);
    expect(PreviousSpec).toEqual(JSON.parse(at(JSON.stringify(spec))));
    expect(text).toContain('18446744073709551615');
    expect(text.slice(text.indexOf('"PreviousSpec"'))).toBe(at(inspected.slice(inspected.indexOf('"PreviousSpec"'))));
  });
});

describe.skipIf(!samples)('published files', () => {
  test.each([
    ['k8s/kube-flannel.yml', ['linux/amd64', 'linux/arm64'], 1],
    ['k8s/windows-exporter-daemonset.yaml', ['windows(ltsc2019)/amd64'], 1],
    ['compose/voting-app.stack.yml', ['linux/amd64', 'linux/arm64'], 5],
  ])('%s is placed with no line changed', async (path, platforms, count) => {
    const input = readFileSync(join(samples!, path), 'utf8');
    const { lost, results } = await place(input, { sources: [], overrides: { '*': platforms } });
    expect(lost).toEqual([]);
    expect(results.filter(({ changed }) => changed)).toHaveLength(count);
  });
});
