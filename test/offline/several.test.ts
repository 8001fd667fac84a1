import { archiveSource, resolveImages } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { run, stack } from '../cli/support.js';
import { classicSave, failure, Layout, named, platforms, twoPlatforms, writeBytes, writeTar } from './archives.js';

const APP = 'docker.io/library/app:1';
const saved = (platform: string, name = 'app:1') => writeTar(classicSave({ [name]: platform }));
const codesOf = ({ warnings }: any) => warnings.map(({ code }: any) => code);

/** What the containerd store saves: the whole index, and one of its platforms. */
function halves() {
  return (['arm64', 'amd64'] as const).map((lacking) => {
    const image = twoPlatforms();
    image.layout.drop(image[lacking].digest);
    return { path: writeTar(image.files), ...image };
  });
}

describe('as one source', () => {
  test('each gives its platforms, and one that lacks the image is passed over', async () => {
    const source = archiveSource([saved('linux/amd64'), saved('linux/s390x', 'other:1'), saved('linux/arm64')]);
    const answer = await source.resolve('app:1');
    expect([platforms(answer), answer.kind, answer.digest, answer.warnings]).toEqual([
      ['linux/amd64', 'linux/arm64'],
      'index',
      undefined,
      [],
    ]);
    expect(await failure(source.resolve('app:2'))).toMatchObject({
      code: 'NOT_FOUND',
      message: expect.stringContaining('other:1'),
    });
  });

  test('there is a digest only if all agree on it', async () => {
    const [amd, arm] = halves();
    const whole = await archiveSource([amd.path, arm.path]).resolve('app:1', { verify: 'present' });
    expect(whole).toMatchObject({ digest: amd.index.digest, verified: 'present', warnings: [] });
    expect(whole.manifests).toMatchObject([
      { digest: amd.amd64.digest, present: true },
      { digest: amd.arm64.digest, present: true },
    ]);
    expect((await archiveSource([amd.path, saved('linux/arm64')]).resolve('app:1')).digest).toBeUndefined();
  });

  test('a platform that two hold comes from the first', async () => {
    const builds = ['old', 'new'].map((title) => {
      const layout = new Layout();
      const image = layout.image('linux/amd64', { title });
      return { path: writeTar(layout.list(named(image.top, APP))), digest: image.digest };
    });
    const answer = await archiveSource(builds.map(({ path }) => path)).resolve('app:1');
    expect([answer.manifests, answer.digest]).toMatchObject([[{ digest: builds[0].digest }], undefined]);
  });

  test('a platform that all lack is offered only with declared', async () => {
    const paths = [halves()[0].path, saved('linux/386')];
    expect(platforms(await archiveSource(paths).resolve('app:1'))).toEqual(['linux/amd64', 'linux/386']);
    expect(platforms(await archiveSource(paths, { declared: true }).resolve('app:1'))).toEqual([
      'linux/amd64',
      'linux/arm64',
      'linux/386',
    ]);
  });

  test('one that is damaged, or has the name twice, fails the image', async () => {
    const layout = new Layout();
    const twice = writeTar(
      layout.list(...['a', 'b'].map((title) => named(layout.image('linux/arm64', { title }).top, APP))),
    );
    expect((await failure(archiveSource([saved('linux/amd64'), writeBytes('no tar')]).resolve('app:1'))).code).toBe(
      'INVALID_ARCHIVE',
    );
    expect((await failure(archiveSource([saved('linux/amd64'), twice]).resolve('app:1'))).message).toContain(
      'fits several',
    );
  });

  test('so does one that lists the image but lacks its config', async () => {
    const files = classicSave({ 'app:1': 'linux/arm64' });
    files.delete([...files.keys()][0]);
    expect((await failure(archiveSource([saved('linux/amd64'), writeTar(files)]).resolve('app:1'))).message).toContain(
      'is missing',
    );
  });

  test.each([[[]], [['a.tar', '']], [[7]]])('%j is refused', (paths: any) => {
    expect(() => archiveSource(paths)).toThrow(/`path/);
  });
});

describe('as separate sources', () => {
  const resolve = async (...paths: string[]) =>
    (await resolveImages(['app:1'], { sources: paths.map((path) => archiveSource(path)) })).get('app:1') as any;

  test('the first answers, with a warning if a later one has more', async () => {
    const answer = await resolve(saved('linux/amd64'), saved('linux/arm64'));
    expect([platforms(answer), codesOf(answer)]).toEqual([['linux/amd64'], ['ARCHIVE_IGNORED']]);
  });

  test('a later one that adds nothing, or is damaged, gives no warning', async () => {
    expect(codesOf(await resolve(saved('linux/amd64'), saved('linux/amd64'), writeBytes('no tar')))).toEqual([]);
  });
});

test('the command warns of a second archive, and uses both with --combine', async () => {
  const args = ['place', '-', '--offline', '--archive', saved('linux/amd64'), '--archive', saved('linux/arm64')];
  const input = stack('app:1');
  const first = await run(args, { input });
  expect(first.stderr).toMatch(/has it for linux\/arm64 too. To use both, pass --combine. \[ARCHIVE_IGNORED\]/);
  expect(first.stdout).toContain('node.platform.arch==x86_64');
  const { results, warnings } = JSON.parse((await run([...args, '--combine', '--json'], { input })).stdout);
  expect([platforms(results[0]), warnings]).toEqual([['linux/amd64', 'linux/arm64'], []]);
});
