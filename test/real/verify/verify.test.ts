import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { archiveSource, formatPlatform, placeService, RegistryClient, type ResolvedImage } from 'image-placement';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { pushImage } from '../support/images.js';
import { run, scratchDirectory, until } from '../support/processes.js';
import { type Registry, startRegistry } from '../support/registry.js';
import { exactly, listTasks, runningTasks, schedule, serviceSpec } from '../support/services.js';
import { startSwarm, type Swarm } from '../support/swarm.js';
import { type Debian, packLayer, type Shape, SHAPES } from './shapes.js';

const PLATFORMS = { amd64: 'linux/amd64', arm64: 'linux/arm64', armhf: 'linux/arm/v7' };
const CONTENT = { verify: 'content' } as const;

let registry: Registry;
let swarm: Swarm;
const client = new RegistryClient({ credentials: [] });

beforeAll(async () => {
  [registry, swarm] = await Promise.all([startRegistry(), startSwarm({ workers: ['aarch64'] })]);
});
afterAll(() => Promise.all([client.close(), registry.stop(), swarm.stop()]));

const crane = (...args: string[]) => run('crane', args);
const platformsOf = ({ platforms }: ResolvedImage) => platforms.map(formatPlatform);

async function buildEntry(name: string, shape: Shape, own: Debian, cpu: Debian) {
  const { entrypoint, cmd, workdir } = shape;
  const layers = [];
  for (const layer of shape.layers(own, cpu, own === 'amd64' ? 'arm64' : 'amd64')) layers.push(await packLayer(layer));
  await crane('append', '--oci-empty-base', ...layers.flatMap((path) => ['-f', path]), '-t', name);
  const flags = (flag: string, words: string[] = []) => words.map((word) => `--${flag}=${word}`);
  const settings = [
    ...flags('entrypoint', entrypoint),
    ...flags('cmd', cmd),
    ...flags('workdir', workdir ? [workdir] : []),
  ];
  await crane('mutate', name, '--set-platform', PLATFORMS[own], ...settings);
  return name;
}

/** What the real engine prints when it runs an image, or how that fails. */
const runOnEngine = (image: string) =>
  swarm.manager.cli(['run', '--rm', '--network=none', image]).then(
    (output) => ({ output, error: undefined }),
    (error: Error) => ({ output: '', error: error.message }),
  );

describe.each(Object.entries(SHAPES).map(([name, shape], at) => ({ name, shape, at })))(
  '$name',
  ({ name, shape, at }) => {
    test.each(['right', 'wrong'])('built %s', async (how) => {
      // A wrong image has faults in two entries, and keeps a good one.
      const foreign: Debian = at % 2 ? 'armhf' : 'arm64';
      const holds = how === 'right' ? {} : { amd64: foreign, [foreign]: 'amd64' };
      const image = `${registry.host}/${name}:${how}`;
      const entries = [];
      for (const own of Object.keys(PLATFORMS) as Debian[]) {
        entries.push(await buildEntry(`${image}-${own}`, shape, own, (holds as Record<string, Debian>)[own] ?? own));
      }
      await crane('index', 'append', ...entries.flatMap((entry) => ['-m', entry]), '-t', image);

      const { output, error } = await runOnEngine(image);
      expect(error === undefined).toBe(how === 'right');
      if (error === undefined) expect(output).toContain('started');
      else expect(error).toMatch(shape.throughExecvp ? /syntax error|not found/i : /exec format error/i);

      const answer = await client.resolve(image, CONTENT);
      const bad = error === undefined ? [] : ['amd64', foreign];
      const faulty = shape.onlyWarns ? 'suspect' : 'wrong';
      const verdicts = Object.keys(PLATFORMS).map((own) => (bad.includes(own) ? faulty : 'right'));
      expect(answer.manifests.map(({ finding }) => finding?.verdict)).toEqual(verdicts);
      expect(platformsOf(answer)).toEqual(Object.values(PLATFORMS).filter((_, own) => verdicts[own] !== 'wrong'));
      expect(answer.warnings.map(({ code }) => code)).toEqual(bad.map(() => 'PLATFORM_MISLABELLED'));
    });
  },
);

test('a single manifest with the wrong label moves to where the engine does run it', async () => {
  const image = await buildEntry(`${registry.host}/single:1`, SHAPES['script-on-a-base'], 'arm64', 'amd64');
  expect((await runOnEngine(image)).output).toContain('started');
  expect(platformsOf(await client.resolve(image, CONTENT))).toEqual(['linux/amd64']);
});

describe('a mislabelled image in other forms', () => {
  let image: string;
  beforeAll(async () => {
    image = await buildEntry(`${registry.host}/forms:1`, SHAPES['script-on-a-base'], 'amd64', 'armhf');
  });
  const copy = (to: string, ...flags: string[]) =>
    run('skopeo', [
      '--insecure-policy',
      'copy',
      '--src-tls-verify=false',
      '--dest-tls-verify=false',
      ...flags,
      `docker://${image}`,
      to,
    ]);

  test.each(['zstd', 'zstd:chunked'])('with %s layers', async (format) => {
    const path = scratchDirectory('layout');
    await copy(`oci:${path}:app:1`, '--dest-compress-format', format, '--dest-force-compress-format');
    const answer = await archiveSource(path).resolve('app:1', CONTENT);
    expect(await readFile(join(path, 'blobs', answer.digest!.replace(':', '/')), 'utf8')).toContain('tar+zstd');
    expect(platformsOf(answer)).toEqual(['linux/arm/v5']);
  });

  test.each<[string, (path: string) => Promise<unknown>]>([
    [
      'docker save',
      (path) => swarm.manager.cli(['pull', image]).then(() => swarm.manager.cli(['save', '-o', path, image])),
    ],
    ['crane pull', (path) => crane('pull', image, path)],
    ['skopeo', (path) => copy(`docker-archive:${path}:${image}`)],
  ])('as written by %s', async (_, write) => {
    const path = join(scratchDirectory('archive'), 'image.tar');
    await write(path);
    expect(platformsOf(await archiveSource(path).resolve(image, CONTENT))).toEqual(['linux/arm/v5']);
  });
});

test('on the swarm, a sparse index gives a rejected task with `verify: false`, and none with no options', async () => {
  const { name, children } = await pushImage(registry, 'sparse:1', ['linux/amd64', 'linux/arm64']);
  // What a clean-up of untagged manifests leaves behind.
  const link = join(
    registry.storage,
    'docker/registry/v2/repositories/sparse/_manifests/revisions',
    children[1].digest.replace(':', '/'),
  );
  await run('rm', ['-r', link]);

  const trusting = (await placeService(serviceSpec(name, { mode: 'global' }), { verify: false })).spec;
  await swarm.docker.createService({}, trusting);
  await until('a rejected task', async () =>
    (await listTasks(swarm, trusting.Name)).some(({ Status }) => Status.Err?.includes('No such image')),
  );

  const { spec } = await placeService(serviceSpec(name, { mode: 'global' }));
  expect(await schedule(swarm, spec)).toEqual(exactly('x86_64'));
  await runningTasks(swarm, spec.Name, 1);
  expect(await listTasks(swarm, spec.Name)).toHaveLength(1);
});
