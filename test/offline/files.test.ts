import fs from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { archiveSource } from 'image-placement';
import { create } from 'tar';
import { describe, expect, test } from 'vitest';
import { base256, blob, failure, FORMS, json, named, platforms, scratch, tarMember, tarOf } from './archives.js';
import { twoPlatforms, writeBytes, writeFolder, writeTar } from './archives.js';

const BOTH = ['linux/amd64', 'linux/arm64'];
const resolve = (path: string) => archiveSource(path).resolve('app:1');

async function expectInvalid(path: string, cause: string) {
  const error = await failure(resolve(path));
  expect(error).toMatchObject({ code: 'INVALID_ARCHIVE', image: 'docker.io/library/app:1' });
  expect(error.message).toContain(path);
  expect(error.message).toContain(cause);
}

describe('a file that is not an image archive', () => {
  const whole = tarOf(twoPlatforms().files);
  const only = (name: string, content: unknown) => tarOf(new Map([[name, json(content)]]));
  const flipped = (bytes: Buffer, at: number) => bytes.map((byte, i) => (i === at ? byte ^ 1 : byte));
  const gzipped = gzipSync(whole);

  test.each([
    ['empty', '', 'it is empty'],
    ['text', 'hello\n'.repeat(200), 'not a tar file'],
    ['zstd', Buffer.from('28b52ffd0000', 'hex'), 'compressed with zstd'],
    ['redirected by PowerShell', Buffer.from(`\uFEFF${whole.toString('latin1')}`, 'utf16le'), 'docker save -o'],
    ['cut inside a member', whole.subarray(0, 600), 'cut short'],
    ['cut after its last member', whole.subarray(0, -1024), 'cut short'],
    ['a cut gzip', gzipped.subarray(0, -4), 'cut short'],
    ['a gzip with a wrong checksum', flipped(gzipped, gzipped.length - 6), 'gzip data is damaged'],
    ['damaged in a header', flipped(whole, whole.indexOf('oci-layout')), 'tar header at byte'],
    ['a root file system', only('etc/passwd', ''), 'not `docker export`'],
    ['a web app', only('manifest.json', { name: 'app' }), 'not the list that `docker save` writes'],
    ['a search index', only('index.json', ['page']), 'not an OCI image index'],
    ['larger than any file', tarMember('a', undefined, { size: base256(2 ** 53 - 1) }), 'cut short'],
    ['endless in a name', tarMember('a', undefined, { type: 'L', size: base256(2 ** 30) }), 'damaged'],
  ])('%s', (_what, bytes, cause) => expectInvalid(writeBytes(bytes), cause));

  test('missing', () => expectInvalid(join(scratch(), 'none.tar'), 'no such file'));
  test('an empty folder', () => expectInvalid(scratch(), 'neither index.json nor manifest.json'));
});

test('bad options are refused at once', () => {
  expect(() => archiveSource('')).toThrow(expect.objectContaining({ code: 'INVALID_OPTION' }));
  expect(() => archiveSource('a', { declared: 'no' as any })).toThrow(/`declared`/);
  expect(() => archiveSource('a', { name: 'App' })).toThrow(expect.objectContaining({ code: 'INVALID_REFERENCE' }));
});

describe('tar dialects', () => {
  test.each([false, true])('a packed folder with a long name (gzip: %s)', async (gzip) => {
    const [cwd, name] = [scratch(), 'é'.repeat(90)];
    writeFolder(twoPlatforms().files, join(cwd, name));
    const file = join(cwd, 'packed');
    await create({ cwd, file, gzip }, [`./${name}`]);
    expect(platforms(await resolve(file))).toEqual(BOTH);
  });

  test('GNU long names and links, hard links, a global header and a later member of the same name', async () => {
    const { files, amd64, arm64 } = twoPlatforms();
    const long = `store/${'x'.repeat(200)}`;
    const listing = files.get('index.json');
    const extra = [
      tarMember('pax_global_header', Buffer.from('13 comment=a\n'), { type: 'g' }),
      tarMember('././@LongLink', Buffer.from(`${long}\0`), { type: 'L' }),
      tarMember(long, files.get(blob(amd64.id))),
      tarMember('././@LongLink', Buffer.from(`../../${long}\0`), { type: 'K' }),
      tarMember(blob(amd64.id), undefined, { type: '2', link: 'cut' }),
      tarMember('./copy', files.get(blob(arm64.id))),
      tarMember(blob(arm64.id), undefined, { type: '1', link: './copy' }),
      tarMember('index.json', listing),
    ];
    const bytes = tarOf(files.set('index.json', json({})), ...extra);
    expect(platforms(await resolve(writeBytes(bytes)))).toEqual(BOTH);
    expect(platforms(await resolve(writeBytes(gzipSync(bytes))))).toEqual(BOTH);
  });

  const size = 9 * 2 ** 30;
  test.skipIf(process.platform === 'win32').each([
    ['base 256', tarMember('layer', undefined, { size: base256(size) })],
    ['PAX', Buffer.concat([tarMember('x', Buffer.from(`19 size=${size}\n`), { type: 'x' }), tarMember('layer')])],
  ])('a sparse 9 GiB layer whose size is in %s is stepped over', async (_form, header) => {
    const path = writeBytes(header);
    fs.truncateSync(path, header.length + size);
    fs.appendFileSync(path, tarOf(twoPlatforms().files));
    expect(platforms(await resolve(path))).toEqual(BOTH);
  });
});

describe('links', () => {
  test.each([
    ['2', '../../../config', 'leads outside'],
    ['2', '/config', 'leads outside'],
    ['1', '../config', 'leads outside'],
    ['2', '../../loop', 'loop of links'],
    ['6', '', 'not a regular file'],
  ])('a tar member of type %s to "%s"', (type, link, cause) => {
    const { files, amd64 } = twoPlatforms();
    const loop = tarMember('loop', undefined, { type: '2', link: 'loop' });
    return expectInvalid(writeTar(files, loop, tarMember(blob(amd64.id), undefined, { type, link })), cause);
  });

  test('in a folder they are followed only while they stay inside', async () => {
    const { files, amd64 } = twoPlatforms();
    const parent = scratch();
    const folder = writeFolder(files, join(parent, 'layout'));
    const config = join(folder, blob(amd64.id));
    fs.renameSync(config, join(folder, 'inside'));
    fs.symlinkSync('../../inside', config);
    fs.symlinkSync(folder, join(parent, 'current'));
    expect(platforms(await resolve(join(parent, 'current')))).toEqual(BOTH);

    fs.renameSync(join(folder, 'inside'), join(parent, 'outside'));
    fs.symlinkSync('../outside', join(folder, 'inside'));
    await expectInvalid(folder, 'leads outside');
    fs.rmSync(config);
    fs.mkdirSync(config);
    await expectInvalid(folder, 'not a regular file');
  });
});

describe('a gzipped archive keeps only what may be metadata', () => {
  const padded = (start: string) => {
    const content = Buffer.from(start.padEnd(4 << 20));
    const members = Array.from({ length: 17 }, (_, at) => tarMember(`extra/${at}`, content));
    return writeBytes(gzipSync(tarOf(twoPlatforms().files, ...members), { level: 1 }));
  };

  test.each(['a layer', '{"_type":"https://in-toto.io/Statement/v0.1"'])('not %s', async (start) => {
    expect(platforms(await resolve(padded(start)))).toEqual(BOTH);
  });

  test('and no more than 64 MiB of that', async () => {
    const { code, message } = await failure(resolve(padded('{')));
    expect([code, message]).toEqual(['TOO_LARGE', expect.stringContaining('Unpack it')]);
  });
});

describe.each(FORMS)('one source on a %s', (_form, write) => {
  test('sees the archive appear, change and go', async () => {
    const { layout, files, index, arm64 } = twoPlatforms();
    const path = join(scratch(), 'images');
    const source = archiveSource(path);
    expect((await failure(source.resolve('app:1'))).code).toBe('INVALID_ARCHIVE');
    fs.cpSync(write(files), path, { recursive: true });
    expect((await source.resolve('app:1')).digest).toBe(index.digest);
    fs.cpSync(write(layout.list(named(arm64.entry, 'app:1'))), path, { recursive: true });
    expect((await source.resolve('app:1')).digest).toBe(arm64.digest);
    fs.rmSync(path, { recursive: true });
    expect((await failure(source.resolve('app:1'))).code).toBe('INVALID_ARCHIVE');
  });

  test("one caller's abort leaves the others alone", async () => {
    const source = archiveSource(write(twoPlatforms().files));
    const [controller, reason] = [new AbortController(), new Error('stop')];
    const first = source.resolve('app:1', { signal: controller.signal });
    const second = source.resolve('app:1');
    setImmediate(() => controller.abort(reason));
    await expect(first).rejects.toBe(reason);
    expect(platforms(await second)).toEqual(BOTH);
    await expect(source.resolve('app:1', { signal: controller.signal })).rejects.toBe(reason);
  });

  test.skipIf(process.platform !== 'linux')('serves many calls at once, and keeps no file open', async () => {
    const source = archiveSource(write(twoPlatforms().files));
    await source.resolve('app:1');
    const before = fs.readdirSync('/proc/self/fd').length;
    const fresh = archiveSource(write(twoPlatforms().files));
    const images = await Promise.all(Array.from({ length: 200 }, () => fresh.resolve('app:1')));
    expect(images.map(platforms)).toEqual(Array(200).fill(BOTH));
    expect(fs.readdirSync('/proc/self/fd').length).toBeLessThanOrEqual(before);
  });
});

test('a tar that is replaced during calls gives the old answer or the new', async () => {
  const { layout, files, index, arm64 } = twoPlatforms();
  const path = writeTar(files);
  layout.image('linux/s390x');
  const next = writeTar(layout.list(named(arm64.top, 'app:1')).set('a', Buffer.alloc(3000)));
  const source = archiveSource(path);
  const calls = Array.from({ length: 50 }, () => source.resolve('app:1'));
  calls.push(source.resolve(`app@${arm64.digest}`).finally(() => fs.renameSync(next, path)));
  for (const { digest } of await Promise.all(calls)) expect([index.digest, arm64.digest]).toContain(digest);
});
