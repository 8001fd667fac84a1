import { audit, findImages, placeFile, placeService } from 'image-placement';
import { beforeAll, expect, test } from 'vitest';
import { resolveAndPlace } from '../../src/api/place.js';
import { readOptions } from '../../src/api/options.js';
import { checkNodes } from '../../src/schedulers/check-nodes.js';
import { SCHEDULERS } from '../../src/schedulers/detect.js';
import { codes } from '../support/answers.js';
import { connect } from '../support/client.js';
import { failure } from '../support/outcomes.js';
import { startRegistry } from '../support/registry.js';
import { toy } from '../support/toy-scheduler.js';

// The scheduler's file and this line in the list are all that a new scheduler needs.
beforeAll(() => {
  (SCHEDULERS as any[]).push(toy);
  return () => void (SCHEDULERS as any[]).pop();
});

async function setUp() {
  const registry = await startRegistry({ images: { 'tool:1': 'linux/s390x' } });
  const digest = registry.push('web:1', ['linux/amd64', 'linux/arm64']);
  const { client } = connect(registry, { retries: 0 });
  const place = (job: any, options?: object) => resolveAndPlace<any>(toy, job, { sources: [client], ...options });
  return { registry, sources: [client], digest, place, web: `${registry.host}/web:1`, tool: `${registry.host}/tool:1` };
}

test('each task is placed and pinned by its own image, and placing again changes nothing', async () => {
  const { place, web, tool, digest } = await setUp();
  const { spec } = await place({ tasks: [{ image: web }, { image: tool }, { image: web, only: 'arm64' }] });
  expect(spec.tasks.map(({ cpus }: any) => cpus)).toEqual([['amd64', 'arm64'], ['s390x'], ['arm64']]);
  expect(spec.tasks[0].image).toBe(`${web}@${digest}`);
  expect((await place(spec)).changed).toBe(false);
  expect((await failure(place({ tasks: [{ image: tool, only: 'arm64' }] }))).code).toBe('NO_COMMON_PLATFORM');
});

test('in an outage, a new job takes the fallback, and a running one keeps its placement and pin', async () => {
  const { registry, place, web } = await setUp();
  const job = { tasks: [{ image: web }] };
  const { spec: previous } = await place(job);
  await registry.close();
  const fallback = { platforms: ['linux/386'] };

  const created = await place(job, { fallback });
  expect([created.spec.tasks[0], codes(created)]).toMatchObject([{ cpus: ['386'] }, ['USED_FALLBACK']]);
  const updated = await place(job, { fallback, previous });
  expect([updated.spec, codes(updated)]).toEqual([previous, ['USED_PREVIOUS']]);
  expect((await failure(place(job))).code).toBe('UNREACHABLE');
});

test('the node check ranks the nodes that fit, and catches one that the scheduler would wrongly admit', async () => {
  const { place, web, digest } = await setUp();
  const nodes = [
    { name: 'cold', os: 'linux', cpu: 'amd64' },
    { name: 'warm', os: 'linux', cpu: 'arm64', images: [{ names: [`${web}@${digest}`], size: 1 }] },
    { name: 'mainframe', os: 'linux', cpu: 's390x' },
    { name: 'windows', os: 'windows', cpu: 'amd64' },
  ];
  const { eligible, rejected } = checkNodes(toy, await place({ tasks: [{ image: web }] }), nodes, readOptions({}));
  expect(eligible.map(({ name }) => name)).toEqual(['warm', 'cold']);
  expect(rejected.map(({ reasons }) => reasons[0].code)).toEqual(['PLATFORM', 'IMAGE_INCOMPATIBLE']);
});

test('a job is detected', async () => {
  const job: any = { tasks: [{ image: 'web:1' }, { image: 'tool:1' }] };
  expect(findImages(job)).toEqual(['web:1', 'tool:1']);
  expect((await failure(placeService(job, { sources: [] }))).message).toBe('The spec is a toy job. Use `placeJob`.');
  expect((await failure(placeFile('other: 1'))).message).toContain('a toy job (with `tasks`)');
});

test('a file of jobs is placed beside other kinds, and keeps its placement in an outage', async () => {
  const { registry, sources, tool } = await setUp();
  const stack = `---\nservices:\n  web:\n    image: ${tool}\n`;
  const text = `name: nightly # at 2\ntasks:\n  - image: \${TOOL}\n${stack}`;
  const options = { sources, env: { TOOL: tool } };
  const placed = await placeFile(text, options);
  expect(placed.results.map(({ kind, name, line }) => [kind, name, line])).toEqual([
    ['job', 'nightly', 1],
    ['service', 'web', 6],
  ]);
  expect(placed.text).toMatch(/^name: nightly # at 2\ntasks:\n {2}- image: \$\{TOOL\}\n {4}cpus:\n {6}- s390x\n/);
  await registry.close();
  expect((await placeFile(text, { ...options, previous: placed.text })).text).toBe(placed.text);
});

test('the audit finds a job that is at risk, and its fix is clean', async () => {
  const { sources, web, tool } = await setUp();
  const nodes = ['amd64', 's390x'].map((cpu) => ({ name: `node-${cpu}`, os: 'linux', cpu }));
  const jobs = [
    { name: 'risky', tasks: [{ image: tool }] },
    { name: 'safe', tasks: [{ image: web, only: 'amd64' }] },
  ];
  const { items } = await audit([...jobs, ...nodes], { sources });
  expect(items).toMatchObject([
    { name: 'risky', status: 'at-risk', wrongNodes: ['node-amd64'], fix: { spec: { tasks: [{ cpus: ['s390x'] }] } } },
    { name: 'safe', status: 'ok' },
  ]);
  expect((await audit([items[0].fix!.spec], { sources, nodes })).summary).toBe('1 workload: 1 ok');
});
