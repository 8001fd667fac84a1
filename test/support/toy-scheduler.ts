import { identify } from '../../src/placement/identity.js';
import { restrictTo } from '../../src/placement/plan.js';
import type { Kind, Scheduler } from '../../src/schedulers/scheduler.js';

// A made-up scheduler. A job has `tasks`, and runs a task on any node whose `cpu` is in the task's `cpus`. The user may
// limit a task to one CPU with `only`.

const JOB: Kind = { role: 'spec', advice: 'a toy job. Use `placeJob`', isPlacedInFolder: () => true };
const NODE: Kind = { role: 'live', advice: 'a toy node' };

function checkNode({ cpus, only }: any, { name, os, cpu, images }: any) {
  const reason = (origin: string) => ({ code: 'PLATFORM', origin, isPlatform: true, message: `node is ${cpu}` });
  const reasons: any[] = [];
  if (cpus && !cpus.includes(cpu)) reasons.push(reason('ours'));
  if (only && only !== cpu) reasons.push(reason('user'));
  return { id: name, name, platform: { os, architecture: cpu }, images, reasons };
}

export const toy: Scheduler<any, any> = {
  name: 'Toy',
  recognise: (value: any) => (value?.tasks ? JOB : value?.cpu ? NODE : undefined),
  identify: ({ name }: any) => ({ kind: 'job', name }),
  files: { titles: ['a toy job (with `tasks`)'], mayMatch: /tasks/, mustMatch: /^tasks:/m },
  cluster: {
    isNode: ({ cpu }: any) => cpu !== undefined,
    readNode(object: any) {
      const { name, os, cpu } = object;
      return { id: name, name, object, platform: { os, architecture: cpu }, traits: `${os}/${cpu}`, read: () => '' };
    },
    standIns: ({ range: { os, architecture } }) => [{ name: `${os}/${architecture}`, os, cpu: architecture }],
    describe: (spec: any) => ({
      kind: 'job',
      name: spec.name,
      spec,
      id: undefined,
      owners: [],
      isTask: false,
      isOver: false,
    }),
    fold: () => undefined,
    rulesKey: ({ task }) => JSON.stringify([task.cpus, task.only]),
    isDaemon: () => false,
    settingsFor: (_, settings) => settings,
    restarts: () => true,
  },
  defaultPin: 'live',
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
  recorded({ task }) {
    const record = JSON.parse(task.record ?? 'null');
    return record ? [{ ...record, identity: identify(record.written) }] : [];
  },
  write({ unit }, { ranges, decisions: [{ written, compatibility }] }) {
    const cpus = ranges.flatMap(({ architecture }) => architecture ?? []);
    const fields = { image: written, cpus, record: JSON.stringify({ written, compatibility }) };
    return {
      edits: Object.entries(fields).map(([key, value]) => ({ path: [...unit.path, key], value })),
      warnings: [],
    };
  },
  nodeFilter: ({ task }) => ({
    check: (node) => checkNode(task, node),
    checkPlatform: (node) => checkNode(task, node),
    reads: () => [],
    imageList: { nameFields: ['names'], sizeField: 'size' },
    buildLabel: 'build',
    warnings: [],
  }),
};
