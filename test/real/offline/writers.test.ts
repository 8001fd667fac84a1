// What Podman, Buildah, skopeo and cosign write, in each form that people carry.
import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { archiveSource, formatPlatform } from 'image-placement';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { pushImage, type PushedImage } from '../support/images.js';
import { fromRoot, run, scratchDirectory, sideProgram } from '../support/processes.js';
import { type Registry, startRegistry } from '../support/registry.js';

let registry: Registry;
let image: PushedImage;
const home = scratchDirectory('containers');
const policy = join(home, 'policy.json');
const newPath = (name: string) => join(scratchDirectory('writers'), name);

const storage = ['--root', join(home, 'root'), '--runroot', join(home, 'run'), '--storage-driver', 'vfs'];
const podman = (command: string, ...args: string[]) =>
  run(sideProgram('podman'), [
    '--conmon',
    sideProgram('conmon'),
    ...storage,
    '--tmpdir',
    join(home, 'tmp'),
    command,
    '--signature-policy',
    policy,
    ...args,
  ]);
const buildah = (command: string, ...args: string[]) =>
  run(sideProgram('buildah'), [...storage, command, '--signature-policy', policy, ...args]);
const skopeo = (target: string, ...flags: string[]) =>
  run('skopeo', [
    '--insecure-policy',
    '--override-arch=arm64',
    'copy',
    '--src-tls-verify=false',
    ...flags,
    `docker://${image.name}`,
    target,
  ]);

beforeAll(async () => {
  registry = await startRegistry();
  image = await pushImage(registry, 'team/app:1', ['linux/amd64', 'linux/arm64']);
  writeFileSync(policy, JSON.stringify({ default: [{ type: 'insecureAcceptAnything' }] }));
  await podman('pull', '--tls-verify=false', '--platform=linux/arm64', image.name);
});
afterAll(() => registry.stop());

/** A folder and its tar, or a tar; then that tar packed with gzip, and with zstd as k3s packs it. */
async function formsOf(path: string) {
  const tar = statSync(path).isDirectory() ? `${path}.tar` : path;
  if (tar !== path) await run('tar', ['-C', path, '-cf', tar, '.']);
  await run('gzip', ['--keep', '--fast', tar]);
  await run('zstd', ['-q', '--long=25', tar]);
  return [...new Set([path, tar, `${tar}.gz`, `${tar}.zst`])];
}

async function expectArm64(path: string) {
  const answer = await archiveSource(path).resolve(image.name, { verify: 'content' });
  // The image holds this machine's busybox, so that verdict proves that its layer was read.
  expect([answer.manifests, answer.warnings], path).toMatchObject([
    [{ platform: { architecture: 'arm64' }, finding: { architecture: 'amd64' } }],
    [{ code: 'PLATFORM_MISLABELLED' }],
  ]);
}

const SAVE_FORMATS = { 'docker-archive': 'docker-archive', 'oci-archive': 'oci-archive', oci: 'oci-dir' };

describe.each(Object.entries(SAVE_FORMATS))('%s:', (transport, format) => {
  const target = (path: string) => `${transport}:${path}:${image.name}`;

  test.each<[string, (path: string) => Promise<unknown>]>([
    ['podman save', (path) => podman('save', '--format', format, '-o', path, image.name)],
    ['buildah push', (path) => buildah('push', image.name, target(path))],
    ['skopeo copy', (path) => skopeo(target(path))],
  ])('from %s is read plain, with gzip and with zstd', async (_, write) => {
    const path = newPath('image');
    await write(path);
    for (const form of await formsOf(path)) await expectArm64(form);
  });

  // A Docker archive's layers are never packed.
  test.each(transport === 'docker-archive' ? [] : ['gzip', 'zstd', 'zstd:chunked'])(
    'with %s layers is read',
    async (compression) => {
      const paths = [newPath('podman'), newPath('buildah'), newPath('skopeo')];
      const flags = ['--compression-format', compression, '--force-compression'];
      await podman('push', ...flags, image.name, target(paths[0]));
      await buildah('push', ...flags, image.name, target(paths[1]));
      await skopeo(target(paths[2]), '--dest-compress-format', compression, '--dest-force-compress-format');
      for (const path of paths) await expectArm64(path);
    },
  );
});

test("skopeo's dir: is refused, and the command in the message converts it", async () => {
  const [folder, converted] = [newPath('dir'), newPath('images.tar')];
  await skopeo(`dir:${folder}`);
  const { message } = await archiveSource(folder)
    .resolve(image.name)
    .catch((error) => error);
  const command = /`skopeo (copy [^`]*)`/
    .exec(message)![1]
    .replace('FOLDER', folder)
    .replace('images.tar', converted)
    .replace('NAME:TAG', image.name);
  await run('skopeo', ['--insecure-policy', ...command.split(' ')]);
  await expectArm64(converted);
});

test('cri-o/cri-o#9135: cosign save gives the image, not its signature', async () => {
  const cwd = scratchDirectory('cosign');
  const cosign = (...args: string[]) => run(sideProgram('cosign'), args, { cwd, env: { COSIGN_PASSWORD: '' } });
  const signed = `${registry.host}/team/app@${image.digest}`;
  await cosign('generate-key-pair');
  await cosign(
    'sign',
    '--key=cosign.key',
    '--yes',
    '--tlog-upload=false',
    '--use-signing-config=false',
    '--new-bundle-format=false',
    signed,
  );
  await cosign('save', '--dir=saved', image.name);
  expect(JSON.parse(readFileSync(join(cwd, 'saved/index.json'), 'utf8')).manifests).toHaveLength(2);

  const { digest, platforms } = await archiveSource(join(cwd, 'saved'), { name: image.name }).resolve(image.name);
  expect([digest, platforms.map(formatPlatform)]).toEqual([image.digest, ['linux/amd64', 'linux/arm64']]);
});

test('a zstd archive of 512 MiB is read in one pass, in less than half that memory', async () => {
  const [folder, path] = [newPath('layout'), newPath('big.tar.zst')];
  await skopeo(`oci:${folder}:${image.name}`);
  // Random bytes keep the packed file large, so that a second pass would show. The listing comes last.
  const fill = 'head -c 32M /dev/urandom > blobs/a && truncate -s 480M blobs/b';
  await run('sh', ['-c', `${fill} && tar -cf - blobs oci-layout index.json | zstd -q -1 --long=25 -o '${path}'`], {
    cwd: folder,
  });

  const script = `
    import { readFileSync } from 'node:fs';
    import { archiveSource } from '${fromRoot('dist/index.js')}';
    const source = archiveSource('${path}');
    const answers = [await source.resolve('${image.name}'), await source.resolve('${image.children[1].configDigest}')];
    const [read, peak] = [/rchar: (\\d+)/.exec(readFileSync('/proc/self/io'))[1], /VmHWM:\\s+(\\d+)/.exec(readFileSync('/proc/self/status'))[1]];
    console.log(JSON.stringify({ answers, read: Number(read), peakMiB: peak / 1024 }));`;
  const { answers, read, peakMiB } = JSON.parse(await run(process.execPath, ['--input-type=module', '-e', script]));
  expect(answers).toMatchObject([
    { platforms: [{ architecture: 'arm64' }] },
    { platforms: [{ architecture: 'arm64' }] },
  ]);
  expect(Math.round(read / statSync(path).size)).toBe(1);
  expect(peakMiB).toBeLessThan(256);
});
