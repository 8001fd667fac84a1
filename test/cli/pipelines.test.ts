import { execFile, execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { deployment, ON_AMD64, ON_ARM64, pullSecret, read, required, useRegistry } from '../files/support.js';
import { status } from '../support/faults.js';
import { startRegistry } from '../support/registry.js';
import { folderOf, MAIN, run, scratch, stack } from './support.js';

const { at } = useRegistry();
const constraintsOf = (text: string) => read(text).services.web.deploy?.placement?.constraints;

test.each([
  ['--fallback-platform linux/amd64', '--fallback-platform linux/amd64'],
  ['--pin with a stale cache', '--pin --cache-dir cache --stale-if-error 1h'],
])('with --previous, an outage changes nothing: %s', async (_, flags) => {
  const registry = await startRegistry({ images: { 'app:1': ['linux/arm64'] } });
  const options = { input: deployment('a', `${registry.host}/app:1`), cwd: folderOf({}) };
  const args = ['place', '-', '--retries', '0', ...flags.split(' ')];
  const first = (await run(args, options)).stdout;
  registry.inject(status(503));
  expect((await run(args, options)).stdout).not.toBe(first);
  expect((await run([...args, '--previous', scratch('live.yaml', first)], options)).stdout).toBe(first);
});

test.each([
  ['--fail-on-warning a.yml', 1],
  ['a.yml --fail-on-warning', 1],
  ['--fail-on-warning UNCONSTRAINED a.yml', 1],
  ['--fail-on-warning NOT_PLACED,UNCONSTRAINED a.yml', 1],
  ['--fail-on-warning NOT_PLACED a.yml', 0],
  ['--fail-on-warning NOT_PLACD a.yml', 2],
])('place %s exits with %i', async (line, code) => {
  const cwd = folderOf({ 'a.yml': stack(at('REG/gone:1')) });
  const result = await run(['place', '--fallback', 'unconstrained', '--fallback-on', 'NOT_FOUND', ...line.split(' ')], {
    cwd,
  });
  expect([result.code, result.stdout !== '']).toEqual([code, code === 0]);
});

describe('--vars', () => {
  const place = (vars: string | Uint8Array, env = {}) =>
    run(['place', '-', '--vars', scratch('.env', vars)], { input: stack(at('REG/${NAME:-amd}:1')), env });

  test.each([
    'NAME=arm',
    "X='it\\'s'\nNAME: arm",
    '# a comment\n\nexport NAME = arm # why\n',
    'NAME="arm"\r\nPASSWORD=a$b${\r\n',
    "KEY='one\ntwo'\nA=ar\nNAME=${A}m\n",
    '\uFEFFNAME=amd\nNAME=arm\nNODE_OPTIONS=--require=gone\n',
  ])('reads %j', async (vars) => {
    expect(constraintsOf((await place(vars)).stdout)).toEqual(ON_ARM64);
  });

  test('loses to the environment', async () => {
    expect(constraintsOf((await place('NAME=arm', { NAME: 'amd' })).stdout)).toEqual(ON_AMD64);
  });

  test('names a line that it cannot read, and does not show it', async () => {
    const { code, stderr } = await place('A=1\nPASSWORD="hunter2\n');
    expect([code, stderr.includes('hunter2'), stderr]).toEqual([2, false, expect.stringContaining('.env:2: ')]);
  });
});

test('--pull-secret takes a Secret, or the configuration that one holds', async () => {
  const login = { username: 'ci', password: 'secret-1' };
  const { host } = await startRegistry({ auth: { scheme: 'basic', ...login } });
  const inspect = async (text: string) =>
    (await run(['inspect', `${host}/sample/tool:1`, '--pull-secret', scratch('secret', text)])).code;
  expect(await inspect(pullSecret(host, login))).toBe(0);
  expect(await inspect(JSON.stringify({ auths: { [host]: login } }))).toBe(0);
  expect(await inspect(pullSecret('other.test', login))).toBe(1);
  expect(await inspect(deployment('a', 'a'))).toBe(2);
});

test("save -f logs in with a file's own Secret, and --pull-secret leaves that file in its folder", async () => {
  const login = { username: 'ci', password: 'secret-1' };
  const { host } = await startRegistry({ auth: login });
  const app = deployment('a', `${host}/sample/tool:1`, '      imagePullSecrets: [{ name: login }]\n');
  const cwd = folderOf({ 'a.yaml': `${app}---\n${pullSecret(host, login)}` });
  expect((await run(['save', '-o', 'bundle.tar', '-f', 'a.yaml'], { cwd })).code).toBe(0);
  expect((await run(['place', '--check', '--pull-secret', 'a.yaml', '.'], { cwd })).stderr).toContain('would change');
});

test('save -f warns that a bundle lacks what extends and include would add', async () => {
  const input = `include: [other.yml]\n${stack(at('REG/amd:1'))}  db:\n    extends: { file: a.yml, service: a }\n`;
  const { stderr } = await run(['save', '-o', scratch('bundle.tar'), '-f', '-'], { input });
  expect(stderr.match(/docker compose config.*\[NOT_PLACED\]/g)).toHaveLength(2);
});

test.skipIf(process.platform === 'win32')('output that does not fit on the disk is a failure', async () => {
  const services = Array.from({ length: 100 }, (_, name) => `  s${name}:\n    image: ${at('REG/amd:1')}\n`);
  const cwd = folderOf({ 'a.yml': `services:\n${services.join('')}` });
  const script = 'ulimit -f 16; trap "" XFSZ; exec "$0" "$1" place a.yml > out.yml';
  await expect(promisify(execFile)('sh', ['-c', script, process.execPath, MAIN], { cwd })).rejects.toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Cannot write the output: EFBIG'),
  });
});

test("no flag has the name of one of Node's, which might obey it too", async () => {
  const flagsIn = (help: string) => help.match(/(?<=^ {2}(?:-\w, )?)--[\w-]+/gm) ?? [];
  const nodes = new Set([
    ...flagsIn(String(execFileSync(process.execPath, ['--help']))),
    ...process.allowedNodeEnvironmentFlags,
  ]);
  const commands = ['inspect', 'place', 'audit', 'save', 'post-render', 'kustomize', 'webhook'];
  const helps = await Promise.all(commands.map((command) => run([command, '--help'])));
  const shared = new Set(helps.flatMap(({ stdout }) => flagsIn(stdout)).filter((flag) => nodes.has(flag)));
  // These two were released, and Node.js heeds them only before the script's name.
  expect([...shared].sort()).toEqual(['--check', '--help']);
});

describe('post-render', () => {
  test.each(['', '\n', '---\n# Source: a/templates/hook.yaml\n'])(
    'passes %j, from a chart with only hooks',
    async (input) => {
      expect(await run(['post-render'], { input })).toEqual({ code: 0, stdout: input, stderr: '' });
    },
  );

  test.each([
    [[], 0, []],
    [['--fail-on-warning'], 1, [{ message: expect.stringContaining('USED_FALLBACK') }]],
  ])('with %j, writes its warnings to the report', async (flags, code, errors) => {
    const cwd = folderOf({ 'report.json': '{ "passedOver": [] }' });
    const args = [
      'post-render',
      '--report',
      'report.json',
      '--fallback-platform=linux/amd64',
      '--fallback-on=NOT_FOUND',
      ...flags,
    ];
    expect((await run(args, { input: deployment('a', at('REG/gone:1')), cwd })).code).toBe(code);
    expect(JSON.parse(readFileSync(join(cwd, 'report.json'), 'utf8'))).toMatchObject({
      errors,
      warnings: [{ code: 'USED_FALLBACK', image: at('REG/gone:1') }],
    });
  });

  test('the report says which workloads restart, where their live spec is known', async () => {
    const render = (...names: string[]) =>
      names.map((name, index) => deployment(`d${index}`, at(`REG/${name}:1`))).join('---\n');
    const cwd = folderOf({ 'live.yaml': (await run(['post-render'], { input: render('amd', 'amd') })).stdout });
    const input = render('amd', 'arm', 'arm');
    await run(['post-render', '--previous', 'live.yaml', '--report', 'report.json'], { input, cwd });
    const where = { file: '<stdin>', kind: 'Deployment' };
    expect(JSON.parse(readFileSync(join(cwd, 'report.json'), 'utf8')).results).toEqual([
      { ...where, line: 1, name: 'd0', restarts: false },
      { ...where, line: 12, name: 'd1', restarts: true },
      { ...where, line: 23, name: 'd2' },
    ]);
  });

  test('a report never replaces an input', async () => {
    const path = scratch('live.yaml', 'kind: List\nitems: []\n');
    expect((await run(['post-render', '--report', path, '--previous', path])).code).toBe(2);
    expect(readFileSync(path, 'utf8')).toBe('kind: List\nitems: []\n');
  });
});

describe('kustomize', () => {
  async function call(images: string[], functionConfig?: object, write: (value: object) => string = stringify) {
    const items = images.map((image, name) => read(deployment(`d${name}`, at(image))));
    const input = write({ apiVersion: 'config.kubernetes.io/v1', kind: 'ResourceList', items, functionConfig });
    const { stdout, ...rest } = await run(['kustomize'], { input });
    return { ...rest, items, list: read(stdout) };
  }
  const withSpec = (spec: object) => ({
    apiVersion: 'image-placement/v1',
    kind: 'ImagePlacement',
    metadata: { name: 'a' },
    spec,
  });

  test.each([stringify, JSON.stringify])(
    'places the items by the spec, and reports warnings twice (%#)',
    async (write) => {
      const config = withSpec({
        platforms: ['linux/arm64'],
        fallback: { platforms: ['linux/arm64'] },
        fallbackOn: ['NOT_FOUND'],
      });
      const { code, stderr, list } = await call(['REG/both:1', 'REG/gone:1'], config, write);
      expect([code, required(list.items[0].spec.template.spec, 'kubernetes.io/arch')]).toEqual([0, [['arm64']]]);
      expect(stderr).toMatch(/^warning: Deployment d1: .*\[USED_FALLBACK\]\n$/);
      expect(list.results).toMatchObject([
        { severity: 'warning', resourceRef: { apiVersion: 'apps/v1', kind: 'Deployment', name: 'd1' } },
      ]);
    },
  );

  test('reports each error, and leaves the items as they were', async () => {
    const { code, list, items } = await call(['REG/gone:1', 'REG/amd:1', 'REG/lost:1']);
    expect([code, list.items]).toEqual([1, items]);
    expect(list.results.map(({ severity, resourceRef }: any) => [severity, resourceRef.name])).toEqual([
      ['error', 'd0'],
      ['error', 'd2'],
    ]);
  });

  test.each([
    [withSpec({ hosts: {} }), 'needs --config'],
    [withSpec({ flete: [] }), '"fleet"'],
    [{ kind: 'ConfigMap', data: { pin: 'true' } }, 'of the kind ImagePlacement'],
    [{ kind: 'ImagePlacement', pin: true }, 'Options go in its `spec`'],
  ])('refuses %j', async (config, message) => {
    const { code, stderr, list } = await call(['REG/amd:1'], config);
    expect([code, stderr, list.results[0].message]).toEqual([
      2,
      expect.stringContaining(message),
      expect.stringContaining(message),
    ]);
  });

  test('takes the empty ConfigMap of `kustomize fn run` for no options', async () => {
    const config = { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'function-input' }, data: {} };
    const { code, list } = await call(['REG/arm:1'], config);
    expect([code, required(list.items[0].spec.template.spec, 'kubernetes.io/arch')]).toEqual([0, [['arm64']]]);
  });

  test.each([
    ['"true"', 0],
    ['true', 0],
    ['"false"', 1],
  ])('with a placeholder image in an item whose local-config is %s, exits with %i', async (mark, code) => {
    const annotated = `  annotations: { config.kubernetes.io/local-config: ${mark} }\nspec:`;
    const item = deployment('a', 'PLACEHOLDER').replace('spec:', annotated);
    const input = stringify({ kind: 'ResourceList', items: [read(item)] });
    const cwd = folderOf({ 'local.yaml': item, 'web.yaml': deployment('web', at('REG/both:1')) });
    const codes = [await run(['kustomize'], { input }), await run(['place', '--write', '.'], { cwd })];
    expect(codes).toMatchObject([{ code }, { code }]);
  });

  test('refuses what is no ResourceList', async () => {
    expect((await run(['kustomize'], { input: deployment('a', 'a') })).stderr).toContain('use `place`');
  });
});
