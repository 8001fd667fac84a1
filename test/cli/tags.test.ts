import { expect, test } from 'vitest';
import { AMD, ARM64 } from '../support/answers.js';
import { kubeNode } from '../support/kubernetes.js';
import { startRegistry } from '../support/registry.js';
import { deadHost, jsonReply, startServer } from '../support/server.js';
import { swarmNode } from '../support/swarm.js';
import { folderOf, run } from './support.js';

async function setUp(files: Record<string, string> = {}) {
  const registry = await startRegistry({ images: { 'app:latest': [AMD], 'app:1.10': [AMD], 'app:1.8': [AMD, ARM64] } });
  const digest = registry.push('app:1.9', [AMD, ARM64]);
  const engine = await startServer(() =>
    jsonReply(200, [swarmNode('a', 'linux', 'x86_64'), swarmNode('b', 'linux', 'aarch64')]),
  );
  const cwd = folderOf({
    'nodes.json': JSON.stringify({ kind: 'List', items: [kubeNode('a', 'linux', 'arm64')] }),
    ...files,
  });
  const app = `${registry.host}/app`;
  const tags = (line: string) =>
    run(['tags', ...line.replace('APP', app).split(' '), '--retries', '0'], {
      cwd,
      env: { DOCKER_HOST: `tcp://${engine.host}` },
    });
  return { registry, engine, app, digest, tags };
}

test('lists the tags in the order of their numbers, whatever the configuration says of the fleet', async () => {
  const { registry, tags } = await setUp({ 'image-placement.config.yaml': 'fleet: [linux/arm64]' });
  expect(await tags('APP')).toMatchObject({ code: 0, stdout: '1.8\n1.9\n1.10\nlatest\n' });
  expect(JSON.parse((await tags('APP:1.8 --json')).stdout)).toEqual(['1.8', '1.9', '1.10', 'latest']);
  expect(registry.count('manifest')).toBe(0);
});

test.each(['--fleet linux/amd64,linux/arm64', '--platform arm64', '--nodes nodes.json', '--cluster swarm'])(
  '%s prints the best tag alone, and the reasons beside it',
  async (flags) => {
    const { app, digest, tags } = await setUp();
    expect(await tags(`APP:1.8 ${flags}`)).toEqual({
      code: 0,
      stdout: `${app}:1.9@${digest}\n`,
      stderr: expect.stringMatching(/^Passed over 1\.10: It runs on linux\/amd64, not on (linux\/)?arm64\.\n$/),
    });
  },
);

test('--json gives what findTag does', async () => {
  const { app, digest, tags } = await setUp();
  const { stdout, stderr } = await tags('APP:1.8 --fleet linux/arm64 --json');
  expect([JSON.parse(stdout), stderr]).toEqual([
    { image: `${app}:1.9`, digest, passedOver: [{ tag: '1.10', reason: expect.any(String) }] },
    '',
  ]);
});

test("a mirror's list comes with a warning", async () => {
  const { registry, tags } = await setUp();
  const { code, stderr } = await tags(`${await deadHost()}/app --mirror *=${registry.host} --mirrors-only *`);
  expect([code, stderr]).toEqual([0, expect.stringContaining('[TAGS_FROM_MIRROR]')]);
});

test.each([
  ['APP:1.8 --fleet linux/s390x', 1, 'Found no tag'],
  ['APP:1.8 --fleet linux/arm64 --max-tries 1', 1, 'raise --max-tries'],
  ['APP/gone', 1, '[NOT_FOUND]'],
  ['APP:1.8 --fleet linux/arm64 --max-tries 0', 2, '--max-tries must be a whole number'],
  ['APP --max-tries 3', 2, 'need --cluster'],
  ['APP:1.8 --fleet arm64', 2, '--fleet'],
  ['user:hunter2@APP', 2, 'a login does not belong'],
])('tags %s prints nothing and exits with %i', async (line, code, reason) => {
  const { engine, tags } = await setUp();
  const result = await tags(line);
  expect(result).toEqual({ code, stdout: '', stderr: expect.stringContaining(reason) });
  expect([result.stderr.includes('hunter2'), engine.requests]).toEqual([false, []]);
});
