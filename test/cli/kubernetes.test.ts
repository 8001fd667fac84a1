import { expect, test } from 'vitest';
import { podSpec } from '../support/kubernetes.js';
import { startRegistry } from '../support/registry.js';
import { run, scratch } from './support.js';

const resource = (apiVersion: string, kind: string, spec: object) =>
  JSON.stringify({ apiVersion, kind, metadata: { name: 'a' }, spec });
const OFFLINE = ['--offline', '--override', '*=linux/amd64,linux/arm64'];
const PROMETHEUS = resource('monitoring.coreos.com/v1', 'Prometheus', { image: 'prometheus:3' });

test('place names the flag for a custom resource, and steers it once that is given', async () => {
  expect(await run(['place', ...OFFLINE, '-'], { input: PROMETHEUS })).toMatchObject({
    stdout: PROMETHEUS,
    stderr: expect.stringMatching(/spec\.image .*pass --custom-resources\..*\[NOT_PLACED\]/),
  });
  const { stdout } = await run(['place', ...OFFLINE, '--custom-resources', '--tolerate', '--prefer', 'arm64', '-'], {
    input: PROMETHEUS,
  });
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
  ]) {
    expect(
      await run(['place', ...OFFLINE, ...wrong, '-'], { input: `${input}\n${resource('v1', 'Pod', podSpec('a'))}` }),
    ).toMatchObject({ code: 2, stderr: expect.stringContaining(wrong[0]) });
  }
});

test('save includes the images of custom resources on request, and otherwise warns', async () => {
  const { host } = await startRegistry();
  const input = PROMETHEUS.replace('prometheus:3', `${host}/sample/web:1`);
  const save = (...flags: string[]) => run(['save', '-o', scratch('bundle.tar'), '-f', '-', ...flags], { input });
  expect(await save()).toMatchObject({ code: 1, stderr: expect.stringContaining('[NOT_PLACED]') });
  expect(await save('--custom-resource', 'monitoring.coreos.com/Prometheus')).toMatchObject({ code: 0, stderr: '' });
});
