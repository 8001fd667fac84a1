import * as v from 'valibot';
import { expect, test } from 'vitest';
import { resolveAndPlace } from '../../src/api/place.js';
import { identify } from '../../src/placement/identity.js';
import { restrictTo } from '../../src/placement/plan.js';
import { checkNodes } from '../../src/schedulers/check-nodes.js';
import type { Scheduler } from '../../src/schedulers/scheduler.js';
import { settingsReader } from '../../src/schedulers/settings.js';
import { codes } from '../support/answers.js';
import { connect } from '../support/client.js';
import { failure } from '../support/outcomes.js';
import { startRegistry } from '../support/registry.js';

// A made-up scheduler, to prove that one file is all that a new one needs. A job has `tasks`, and runs a task on any
// node whose `cpu` is in the task's `cpus` and whose `pool` is in its `pools`. The user may limit a task with `only`.
const toy: Scheduler<any, any> = {
  readSettings: settingsReader('live', 'pools', v.array(v.string())),
  find: (job: any) =>
    job.tasks.map((task: any, at: number) => ({
      task,
      path: ['tasks', at],
      uses: [{ image: task.image, path: ['tasks', at, 'image'] }],
      warnings: [],
    })),
  read: (unit) => ({
    unit,
    restrictions: unit.task.only ? [restrictTo([{ architecture: unit.task.only }], () => '`only`')] : [],
    isolation: 'process',
    warnings: [],
  }),
  recorded: ({ task: { record } }) => (record ? [{ ...record, identity: identify(record.written) }] : []),
  write({ unit }, { ranges, decisions: [{ written, compatibility }] }) {
    const cpus = ranges.flatMap(({ architecture }) => architecture ?? []);
    const fields = { image: written, cpus, pools: compatibility.rules, record: { written, compatibility } };
    return {
      edits: Object.entries(fields).map(([key, value]) => ({ path: [...unit.path, key], value })),
      warnings: [],
    };
  },
  nodeFilter: ({ task }) => ({
    check: ({ name, os, cpu, images }: any) => ({
      id: name,
      name,
      platform: { os, architecture: cpu },
      images,
      reasons: task.cpus.includes(cpu) ? [] : [{ code: 'PLATFORM', message: `node is ${cpu}` }],
    }),
    imageList: { nameFields: ['names'], sizeField: 'size' },
    buildLabel: 'build',
    warnings: [],
  }),
};

async function setUp() {
  const registry = await startRegistry({ images: { 'tool:1': 'linux/s390x' } });
  const digest = registry.push('web:1', ['linux/amd64', 'linux/arm64']);
  const { client } = connect(registry, { retries: 0 });
  const place = (job: any, options?: object) => resolveAndPlace<any>(toy, job, { sources: [client], ...options });
  return { registry, digest, place, web: `${registry.host}/web:1`, tool: `${registry.host}/tool:1` };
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
  const fallback = { platforms: ['linux/386'], pools: ['spare'] };

  const created = await place(job, { fallback });
  expect([created.spec.tasks[0], codes(created)]).toMatchObject([
    { cpus: ['386'], pools: ['spare'] },
    ['USED_FALLBACK'],
  ]);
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
  const { eligible, rejected } = checkNodes(toy, await place({ tasks: [{ image: web }] }), nodes, {});
  expect(eligible.map(({ name }) => name)).toEqual(['warm', 'cold']);
  expect(rejected.map(({ reasons }) => reasons[0].code)).toEqual(['PLATFORM', 'IMAGE_INCOMPATIBLE']);
});
