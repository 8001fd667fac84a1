import { execFileSync } from 'node:child_process';
import { chmodSync, linkSync, readFileSync, realpathSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { deployment, ON_AMD64, read, useRegistry } from '../files/support.js';
import { startRegistry } from '../support/registry.js';
import { folderOf, run, stack } from './support.js';

const { at } = useRegistry();
const contents = (folder: string, names: string[]) => names.map((name) => readFileSync(join(folder, name), 'utf8'));

test('a folder is placed in one batch, and what is no deployment file is passed over', async () => {
  const registry = await startRegistry({ images: { 'app:1': 'linux/amd64' } });
  const image = `${registry.host}/app:1`;
  const ours = {
    'compose.yml': `defaults: {}\n${stack(image)}`,
    'k8s/a.yaml': deployment('a', image),
    'k8s/deep/b.json': JSON.stringify(read(deployment('b', image))),
  };
  const others = {
    'chart/Chart.yaml': 'apiVersion: v2\nname: chart\n',
    'chart/values.yaml': stack(image),
    'chart/templates/a.yaml': deployment('a', '{{ .Values.image }}'),
    'prod-values.yaml': stack(image),
    'ansible/a.yaml': deployment('a', '{{ image }}'),
    'package.json': '{ "name": "a" }',
    'tsconfig.json': '{ // a comment\n "include": ["src"] }',
    'ci.yml': 'jobs:\n  a:\n    services:\n      db: { image: db }\n',
    'overlay/kustomization.yaml': 'patches: [{ path: patch.yaml }]\n',
    'overlay/patch.yaml': deployment('a', image),
    'empty.yaml': '',
    '.git/a.yaml': stack(image),
    'node_modules/a/compose.yml': stack(image),
  };
  const cwd = folderOf({ ...ours, ...others });
  const { code, stderr } = await run(['place', '--write', '.'], { cwd });

  expect([code, stderr.match(/(?<=Passed over )\S+(?=:)/g)?.sort()]).toEqual([
    0,
    ['ansible/a.yaml', 'chart', 'overlay/patch.yaml', 'prod-values.yaml'],
  ]);
  for (const text of contents(cwd, Object.keys(ours))) expect(text).toMatch(/x86_64|amd64/);
  expect(contents(cwd, Object.keys(others))).toEqual(Object.values(others));
  expect(registry.count('manifest')).toBe(1);
  expect((await run(['place', '--check', '.', 'compose.yml'], { cwd })).code).toBe(0);
});

test('a link in a folder is not followed, and a folder with nothing to place is an error', async () => {
  const outside = folderOf({ 'a.yml': stack(at('REG/amd:1')) });
  const cwd = folderOf({});
  symlinkSync(join(outside, 'a.yml'), join(cwd, 'a.yml'));
  const { code, stderr } = await run(['place', '--write', '.'], { cwd });
  expect([code, stderr]).toEqual([1, expect.stringMatching(/has no deployment file.*a\.yml: it is a link/s)]);
  expect(contents(outside, ['a.yml'])).toEqual([stack(at('REG/amd:1'))]);
});

test("a syntax error beside one of Swarm's placeholders is an error, not a template", async () => {
  const broken = `${stack(at('REG/amd:1'))}    hostname: "{{.Node.Hostname}}"\n   ports: [80]\n`;
  const cwd = folderOf({ 'a.yml': stack(at('REG/amd:1')), 'b.yml': broken });
  expect(await run(['place', '--write', '.'], { cwd })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('b.yml:5: '),
  });
});

test.each([
  ['is a file of the folder', 'a.yml', 2],
  ['cannot be written', 'none/report.json', 1],
])('nothing is written if the report %s', async (_, report, code) => {
  const cwd = folderOf({ 'a.yml': stack(at('REG/amd:1')) });
  expect((await run(['place', '--write', '--report', report, '.'], { cwd })).code).toBe(code);
  expect(contents(cwd, ['a.yml'])).toEqual([stack(at('REG/amd:1'))]);
});

describe('every problem is reported in one run', () => {
  const names = ['a', 'b', 'c', 'd', 'e', 'f', 'g'];
  const seven = () => `services:\n${names.map((name) => `  ${name}:\n    image: ${at('REG/amd:1')}\n`).join('')}`;

  test('seven services that cannot run, as text and as JSON', async () => {
    const { code, stdout, stderr } = await run(['place', '-', '--json', '--platform', 'linux/arm64'], {
      input: seven(),
    });
    expect([code, stderr.match(/(?<=^error: <stdin>:\d+: service )\w/gm)]).toEqual([1, names]);
    expect(JSON.parse(stdout).errors).toMatchObject(
      names.map((_, index) => ({ file: '<stdin>', line: 3 + 2 * index, code: 'NO_COMMON_PLATFORM' })),
    );
  });

  test('in several files and in one pod, and then nothing is written', async () => {
    const files = {
      'good.yml': stack(at('REG/amd:1')),
      'broken.yaml': 'apiVersion: v1\nkind: [\n',
      'pod.yaml': deployment('a', at('REG/gone:1'), at('      - image: REG/lost:1\n')),
      'unset.yml': `${stack('$ONE')}  db:\n    image: $TWO\n`,
    };
    const cwd = folderOf(files);
    const { code, stdout } = await run(['place', '--write', '--json', '.', 'absent.yml'], { cwd });
    const found = JSON.parse(stdout).errors.map(({ file, code }: any) => `${file} ${code}`);
    expect([code, found.sort()]).toEqual([
      1,
      [
        'absent.yml undefined',
        'broken.yaml INVALID_SPEC',
        'pod.yaml NOT_FOUND',
        'pod.yaml NOT_FOUND',
        'unset.yml INVALID_SPEC',
        'unset.yml INVALID_SPEC',
      ],
    ]);
    expect(contents(cwd, Object.keys(files))).toEqual(Object.values(files));
  });
});

test('--diff prints a patch that git applies, with the result of --write', async () => {
  const files = {
    'a b.yml': stack(at('REG/amd:1')).trimEnd(),
    'k8s/crlf.yaml': `\uFEFF${[1, 2].map((name) => deployment(`d${name}`, at('REG/both:1'))).join('---\n')}`.replaceAll(
      '\n',
      '\r\n',
    ),
    'k8s/line.json': JSON.stringify(read(deployment('a', at('REG/arm:1')))),
  };
  const [patched, written] = [folderOf(files), folderOf(files)];
  const { code, stdout } = await run(['place', '--diff', '--pin', realpathSync(patched)], { cwd: patched });
  expect([code, contents(patched, Object.keys(files))]).toEqual([0, Object.values(files)]);
  execFileSync('git', ['apply', '--whitespace=nowarn'], { cwd: patched, input: stdout });
  await run(['place', '--write', '--pin', '.'], { cwd: written });
  expect(contents(patched, Object.keys(files))).toEqual(contents(written, Object.keys(files)));
  expect(await run(['place', '--diff', '--check', '--pin', '.'], { cwd: patched })).toEqual({
    code: 0,
    stdout: '',
    stderr: '',
  });
});

test('--check says why each thing would change', async () => {
  const registry = await startRegistry({ images: { 'a:1': 'linux/amd64', 'a:2': 'linux/arm64' } });
  const placed = (await run(['place', '-'], { input: stack(`${registry.host}/a:1`) })).stdout;
  const why = async (input: string, ...flags: string[]) =>
    JSON.parse((await run(['place', '-', '--check', '--json', ...flags], { input })).stdout).changes[0].reason;

  expect(await why(placed, '--pin')).toMatch(/a:1 would become \S+a:1@sha256:/);
  expect(await why(placed.replace('/a:1\n', '/a:2\n'))).toBe(
    'Its images have changed since it was placed. It would run on linux/arm64.',
  );
  registry.push('a:1', ['linux/amd64', 'linux/arm64']);
  expect(await why(placed)).toBe('It was placed for linux/amd64. It would run on linux/amd64, linux/arm64.');
});

describe.skipIf(process.platform === 'win32')('--write replaces no file if one', () => {
  test.each<[string, (path: string) => void, RegExp]>([
    ['is read-only, also for root', (path) => chmodSync(path, 0o444), /read-only|permission is denied/],
    ['has a hard link', (path) => linkSync(path, `${path}.bak`), /another hard link/],
  ])('%s', async (_, spoil, message) => {
    const text = stack(at('REG/amd:1'));
    const cwd = folderOf({ 'a.yml': text, 'b.yml': text });
    spoil(join(cwd, 'b.yml'));
    expect(await run(['place', '-w', '.'], { cwd })).toMatchObject({ code: 1, stderr: expect.stringMatching(message) });
    expect(contents(cwd, ['a.yml', 'b.yml'])).toEqual([text, text]);
  });
});

test('a link that is named is written through', async () => {
  const cwd = folderOf({ 'real.yml': stack(at('REG/amd:1')) });
  symlinkSync('real.yml', join(cwd, 'link.yml'));
  await run(['place', '-w', 'link.yml', 'real.yml'], { cwd });
  expect(read(contents(cwd, ['real.yml'])[0]).services.web.deploy.placement.constraints).toEqual(ON_AMD64);
});
