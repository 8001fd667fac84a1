import { closeSync, mkdirSync, openSync, readdirSync, readFileSync, symlinkSync, watch, writeFileSync } from 'node:fs';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { useRegistry } from '../files/support.js';
import { folderOf, MAIN, run, scratch, stack, start } from './support.js';

const { at } = useRegistry();

const NAMES = Array.from({ length: 400 }, (_, number) => `${String(number).padStart(3, '0')}.yml`);
const [FIRST, LAST] = ['000.yml', '399.yml'];

/** Starts `--write` on 400 files. `pauseAt` stops the process as soon as it has replaced a file that fits. */
function startWriting() {
  const text = stack(at('REG/amd:1'));
  const cwd = folderOf(Object.fromEntries(NAMES.map((name) => [name, text])));
  const { child, result } = start(['place', '--write', '.'], { cwd });
  const watcher = watch(cwd);
  onTestFinished(() => {
    watcher.close();
    child.kill('SIGKILL');
  });
  const read = (name: string) => readFileSync(join(cwd, name), 'utf8');
  const pauseAt = (wanted: string) =>
    new Promise<void>((resolve) => {
      watcher.removeAllListeners('change').on('change', (_, name) => {
        if (name !== wanted) return;
        watcher.removeAllListeners('change');
        child.kill('SIGSTOP');
        resolve();
      });
    });
  return { cwd, child, result, read, pauseAt, changed: () => NAMES.filter((name) => read(name) !== text) };
}

test('a file that is edited while the others are written keeps the edit, and the others are put back', async () => {
  const { cwd, child, result, read, pauseAt, changed } = startWriting();
  await pauseAt(FIRST);
  writeFileSync(join(cwd, LAST), '# edited\n');
  child.kill('SIGCONT');
  expect(await result).toMatchObject({ code: 1, stderr: expect.stringContaining(`${LAST}: it changed while`) });
  expect([changed(), read(LAST), readdirSync(cwd)]).toEqual([[LAST], '# edited\n', NAMES]);
});

test('putting files back keeps an edit to one that was already placed', async () => {
  const { cwd, child, result, read, pauseAt, changed } = startWriting();
  await pauseAt(FIRST);
  for (const name of [FIRST, LAST]) writeFileSync(join(cwd, name), '# edited\n');
  child.kill('SIGCONT');
  expect(await result).toMatchObject({ code: 1, stderr: expect.stringContaining(`Cannot restore ${FIRST}`) });
  expect([changed(), read(FIRST)]).toEqual([[FIRST, LAST], '# edited\n']);
});

test.each([
  ['SIGTERM', 143],
  ['SIGHUP', 129],
] as const)(
  'after %s every file is put back, however long that takes and however many signals follow',
  async (signal, code) => {
    const { cwd, child, result, pauseAt, changed } = startWriting();
    await pauseAt('200.yml');
    const rollingBack = pauseAt(FIRST);
    child.kill(signal);
    child.kill('SIGCONT');
    await rollingBack;
    await sleep(1200);
    child.kill(signal);
    child.kill('SIGCONT');
    expect(await result).toMatchObject({ code, stderr: expect.stringMatching(/^Putting back \d+ files\.\n$/) });
    expect([changed(), readdirSync(cwd)]).toEqual([[], NAMES]);
  },
);

test("the next run removes the temporary file of a killed run, but not a running one's", async () => {
  const { cwd, child, result, pauseAt, changed } = startWriting();
  await pauseAt(FIRST);
  const temporary = () => readdirSync(cwd).filter((name) => name.endsWith('.tmp'));
  for (let tries = 0; tries < 100; tries += 1) {
    await sleep(20);
    if (temporary().length > 0) break;
    child.kill('SIGCONT');
    await sleep(1);
    child.kill('SIGSTOP');
  }
  expect((await run(['place', '--write', FIRST], { cwd })).code).toBe(0);
  expect(temporary()).toHaveLength(1);

  child.kill('SIGKILL');
  await result;
  expect((await run(['place', '--write', '.'], { cwd })).code).toBe(0);
  expect([changed(), readdirSync(cwd)]).toEqual([NAMES, NAMES]);
});

test('save replaces a bundle or an empty file, and no other archive', async () => {
  const save = (path: string, image: string) => run(['save', '-o', path, at(image)]);
  const path = scratch('images.tar', '');
  expect((await save(path, 'REG/amd:1')).code).toBe(0);
  const bundle = readFileSync(path, 'latin1');
  expect((await save(path, 'REG/arm:1')).code).toBe(0);
  expect(readFileSync(path, 'latin1')).toContain('/arm:1');

  const layout = bundle.replace('image-placement', 'some-other-tool');
  for (const content of [layout, 'notes\n']) {
    writeFileSync(path, content, 'latin1');
    expect(await save(path, 'REG/arm:1')).toMatchObject({ code: 1, stderr: expect.stringContaining('no bundle') });
    expect([readFileSync(path, 'latin1'), readdirSync(dirname(path))]).toEqual([content, ['images.tar']]);
  }
});

test('the disk cache does not write through a link', async () => {
  const cwd = folderOf({ 'notes.txt': 'mine' });
  const inspect = (folder: string) => run(['inspect', '--cache-dir', folder, at('REG/amd:1')], { cwd });
  await inspect('first');
  mkdirSync(join(cwd, 'second/v1'), { recursive: true });
  for (const name of readdirSync(join(cwd, 'first/v1'))) symlinkSync('../../notes.txt', join(cwd, 'second/v1', name));
  expect(await inspect('second')).toMatchObject({ code: 0, stderr: expect.stringContaining('CACHE_UNAVAILABLE') });
  expect(readFileSync(join(cwd, 'notes.txt'), 'utf8')).toBe('mine');
});

test('--report /dev/stderr adds to the log that standard error goes to', async () => {
  const log = scratch('job.log', 'earlier steps\n');
  const stderr = openSync(log, 'a');
  const args = ['place', '--report', '/dev/stderr', scratch('stack.yml', stack(at('REG/amd:1')))];
  await once(spawn(process.execPath, [MAIN, ...args], { stdio: ['ignore', 'ignore', stderr] }), 'close');
  closeSync(stderr);
  expect(readFileSync(log, 'utf8')).toMatch(/^earlier steps\n\{\n {2}"errors": \[\]/);
});
