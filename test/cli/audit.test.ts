import { readFileSync } from 'node:fs';
import { startTestRegistry } from 'image-placement/testing';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { AMD, ARM64 } from '../support/answers.js';
import { ARCH, deployment, KUBE_NODES, kubeNode } from '../support/kubernetes.js';
import { service, swarmNode } from '../support/swarm.js';
import { run, scratch, stack } from './support.js';

let registry: Awaited<ReturnType<typeof startTestRegistry>>;
beforeAll(async () => {
  registry = await startTestRegistry({ images: { 'library/web:1': [AMD, ARM64], 'library/report:1': [AMD] } });
});
afterAll(() => registry.close());

const FLEET = ['--fleet', `${AMD},${ARM64}`];
const audit = (args: string[], input?: unknown, env?: Record<string, string>) =>
  run(['audit', '--mirror', `docker.io=http://${registry.host}`, '--mirrors-only', 'docker.io', ...args], {
    input: typeof input === 'string' || input instanceof Uint8Array ? input : JSON.stringify(input ?? ''),
    env,
  });
const named = (name: string, image: string, placement?: object) => ({
  ID: name,
  Spec: { ...service(image, placement), Name: name },
});
const SWARM = [
  swarmNode('intel-1', 'linux', 'x86_64'),
  swarmNode('graviton-1', 'linux', 'aarch64'),
  named('web', 'web:1'),
  named('report', 'report:1'),
  named('shop', 'web:1', { Constraints: ['node.platform.arch==x86_64'] }),
  named('cache', 'web:1', {
    Platforms: [
      { OS: 'linux', Architecture: 'amd64' },
      { OS: 'unknown', Architecture: 'unknown' },
    ],
  }),
];
const asNodes = (nodes: object[]) => nodes.map((node) => ({ apiVersion: 'v1', kind: 'Node', ...node }));

test('prints what the guide shows, and exits with 1', async () => {
  const guide = readFileSync(new URL('../../docs/auditing.md', import.meta.url), 'utf8');
  const [, shown] = /```text\n(.*?)```/s.exec(guide)!;
  expect(await audit(['-', '--target', 'linux/arm64'], SWARM)).toEqual({ code: 1, stdout: shown, stderr: '' });
});

test('exits with 0 only if nothing is at risk, unknown or blocked', async () => {
  const codeFor = async (image: string, ...flags: string[]) => (await audit(['-', ...flags], stack(image))).code;
  expect(
    await Promise.all([
      codeFor('web:1', ...FLEET, '--target', 'arm64'),
      codeFor('report:1', '--fleet', AMD),
      codeFor('report:1', '--fleet', AMD, '--target', 'arm64'),
      codeFor('report:1', ...FLEET),
      codeFor('gone:1', ...FLEET),
    ]),
  ).toEqual([0, 0, 1, 1, 1]);
});

test('fails for a listing with no workload, as a role that allows only nodes gives', async () => {
  const { code, stdout, stderr } = await audit(['-', '--json'], { kind: 'List', items: asNodes(KUBE_NODES) });
  expect([code, JSON.parse(stdout).items, stderr]).toEqual([1, [], expect.stringContaining('no workload')]);
});

test('takes several files in any encoding, with variables, and the nodes from a file of their own', async () => {
  const yaml = `kind: Pod\nmetadata: {name: a}\nspec:\n  containers:\n  - image: \${APP}:1\n---\nkind: Pod\nspec: {}\n`;
  const nodes = scratch(
    'nodes.json',
    Buffer.from(`\uFEFF${JSON.stringify({ kind: 'NodeList', items: KUBE_NODES.slice(0, 3) })}`, 'utf16le'),
  );
  const { stdout } = await audit(
    [scratch('a.yaml', yaml), '-', '--nodes', nodes, '--json', '--var', 'APP=report'],
    deployment('web:1'),
  );
  expect(JSON.parse(stdout).items).toMatchObject([
    { name: 'a', wrongNodes: ['386', 'arm64'] },
    { status: 'unknown', warnings: [{ message: expect.stringContaining('containers') }] },
    { name: 'app', wrongNodes: ['386'] },
  ]);
});

test('prints a fixed spec only on request, since it may hold secrets', async () => {
  const spec = service('report:1', undefined, {}, { Env: ['PASSWORD=opensesame'] });
  const [text, json, fixes] = await Promise.all(
    [[], ['--json'], ['--fixes']].map((flags) => audit(['-', ...FLEET, ...flags], spec)),
  );
  expect(JSON.stringify([text, json])).not.toContain('opensesame');
  expect(JSON.parse(json.stdout).items[0].fix).toEqual({ restarts: false });
  expect(JSON.parse(fixes.stdout).items[0].fix.spec.TaskTemplate.ContainerSpec).toEqual(
    spec.TaskTemplate.ContainerSpec,
  );
});

test('fits 80 columns with many platforms and long names, and names from the cluster stay text', async () => {
  const evil = {
    ...kubeNode('n\x1b[2J\nok', 'linux', 'riscv64'),
    spec: { taints: [{ key: 'x\x1b]0;', effect: 'NoSchedule' }] },
  };
  const objects = ['a'.repeat(53), 'b\x1b[31m\r\u202e'].map((name) => ({
    ...deployment('report:1', { nodeSelector: name.length > 50 ? {} : { [ARCH]: '\x1b[0m' } }),
    metadata: { name, namespace: 'shop' },
  }));
  const { stdout, stderr } = await audit(
    ['-', '--target', 'riscv64', '--fleet', AMD],
    [...asNodes([...KUBE_NODES, evil]), ...objects],
  );
  expect(stdout.split('\n').filter(({ length }) => length > 80)).toEqual([]);
  expect((stdout + stderr).replaceAll('\n', '')).not.toMatch(/[\p{Cc}\p{Cf}]/u);
  for (const text of ['a'.repeat(53), 'riscv64', 'taint']) expect(stdout).toContain(text);
  expect(stderr.match(/does not list linux\/arm64/g)).toHaveLength(1);
});

test.each<[string, string[], string, number, RegExp]>([
  ['no nodes', [], stack('web:1'), 2, /needs nodes.*--nodes.*--fleet/],
  ['a wrong target', [...FLEET, '--target', 'graviton'], stack('web:1'), 2, /--target is not valid/],
  ['standard input twice', ['--nodes', '-'], '[]', 2, /only once/],
  ['fixes for a stack file', [...FLEET, '--fixes'], stack('web:1'), 2, /image-placement place/],
  ['an empty pipe', FLEET, '', 1, /<stdin>: The file is empty/],
  ['another kind of file', FLEET, 'a: 1', 1, /<stdin>: This is not a stack file/],
  ['a listing that was cut short', FLEET, JSON.stringify(SWARM).slice(0, -20), 1, /<stdin>:1: This is not valid/],
  ['a variable that is not set', FLEET, stack('${APP}'), 1, /<stdin>: services.web.image.*APP/],
])('refuses %s', async (_, flags, input, code, message) => {
  expect(await audit(['-', ...flags], input)).toEqual({ code, stdout: '', stderr: expect.stringMatching(message) });
});
