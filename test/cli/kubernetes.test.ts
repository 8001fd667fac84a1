import { expect, test } from 'vitest';
import { podSpec } from '../support/kubernetes.js';
import { startRegistry } from '../support/registry.js';
import { folderOf, run, scratch } from './support.js';

const resource = (apiVersion: string, kind: string, spec: object) =>
  JSON.stringify({ apiVersion, kind, metadata: { name: 'a' }, spec });
const OFFLINE = ['--offline', '--override', '*=linux/amd64,linux/arm64'];
const PROMETHEUS = resource('monitoring.coreos.com/v1', 'Prometheus', { image: 'prometheus:3' });

test.each([
  [[], '', ['Prometheus', 'Farm']],
  [['--no-custom-resources'], '', ['Farm']],
  [[], 'customResources: false', ['Farm']],
  [['--custom-resources'], 'customResources: false', ['Prometheus', 'Farm']],
  [[], 'customResources: { monitoring.coreos.com/Prometheus: false }', ['Farm']],
])('a described kind, with %j and the configuration %j, places %j', async (flags, config, kinds) => {
  const input = `${PROMETHEUS}\n${resource('a.io/v1', 'Farm', { job: { spec: podSpec('app:1') } })}`;
  const args = ['place', ...OFFLINE, '--json', '--custom-resource', 'a.io/Farm=spec.job', ...flags, '-'];
  const { stdout } = await run(args, { input, cwd: folderOf({ 'image-placement.config.yaml': config }) });
  expect(JSON.parse(stdout).results.map(({ kind }: any) => kind)).toEqual(kinds);
});

test.each([
  [[], ['arm64']],
  [['--no-tolerate'], undefined],
])('with %j, a pod that needs arm64 tolerates %j', async (flags, values) => {
  const args = ['place', '--offline', '--override', '*=linux/arm64', ...flags, '-'];
  const { stdout } = await run(args, { input: resource('v1', 'Pod', podSpec('app:1')) });
  expect(JSON.parse(stdout).spec.tolerations?.map(({ value }: any) => value)).toEqual(values);
});

test('place steers a custom resource', async () => {
  const { stdout } = await run(['place', ...OFFLINE, '--tolerate', '--prefer', 'arm64', '-'], { input: PROMETHEUS });
  expect(JSON.parse(stdout).spec).toMatchObject({
    tolerations: [{ value: 'arm64' }],
    affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 50 }] } },
  });
});

test('place takes the paths of a kind, and tolerations, from flags', async () => {
  const input = resource('a.io/v1', 'Farm', { jobs: [{ spec: podSpec('app:1') }] });
  const flags = [
    '--custom-resource',
    'a.io/Farm=spec.jobs[]',
    '--toleration',
    'arm64=pool=arm:NoSchedule',
    '--toleration',
    'arm64=spot',
  ];
  const { stdout } = await run(['place', ...OFFLINE, ...flags, '-'], { input });
  expect(JSON.parse(stdout).spec.jobs[0].spec.tolerations).toEqual([
    { key: 'pool', operator: 'Equal', value: 'arm', effect: 'NoSchedule' },
    { key: 'spot', operator: 'Exists' },
  ]);
  for (const wrong of [
    ['--toleration', 'arm64'],
    ['--custom-resource', 'Farm'],
    ['--prefer', 'linux'],
    ['--no-tolerate', '--toleration', 'arm64=spot'],
  ]) {
    expect(
      await run(['place', ...OFFLINE, ...wrong, '-'], { input: `${input}\n${resource('v1', 'Pod', podSpec('a'))}` }),
    ).toMatchObject({ code: 2, stderr: expect.stringContaining(wrong[0]) });
  }
});

test('save includes the images of custom resources, and warns if they are turned off', async () => {
  const { host } = await startRegistry();
  const input = PROMETHEUS.replace('prometheus:3', `${host}/sample/web:1`);
  const save = (...flags: string[]) => run(['save', '-o', scratch('bundle.tar'), '-f', '-', ...flags], { input });
  expect(await save('--no-custom-resources')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('[NOT_PLACED]'),
  });
  expect(await save()).toMatchObject({ code: 0, stderr: '' });
});
