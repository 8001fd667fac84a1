import { chmodSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { describe, expect, test } from 'vitest';
import { deployment, ON_AMD64, ON_ARM64, read, useRegistry } from '../files/support.js';
import { run, scratch, silentServer, stack, start } from './support.js';

const fixture = useRegistry();
const { at } = fixture;
const constraintsOf = (text: string) => read(text).services.web.deploy?.placement?.constraints;

test('a file is placed to standard output, and stays as it was', async () => {
  const path = scratch('stack.yml', stack(at('REG/amd:1')));
  const { code, stdout, stderr } = await run(['place', path]);
  expect([code, stderr, constraintsOf(stdout)]).toEqual([0, '', ON_AMD64]);
  expect(readFileSync(path, 'utf8')).toBe(stack(at('REG/amd:1')));
});

test('standard input is placed with the variables of the environment', async () => {
  const { stdout } = await run(['place', '-'], { input: stack(at('REG/${NAME}:1')), env: { NAME: 'arm' } });
  expect(constraintsOf(stdout)).toEqual(ON_ARM64);
});

test("the YAML parser's debugging variables print nothing of a file or of a registry configuration", async () => {
  const config = scratch(
    'registries.yaml',
    'configs:\n  other.example:\n    auth: {username: ci, password: hunter2}\n',
  );
  const args = ['place', '--registry-config', config, scratch('stack.yml', stack(at('REG/amd:1')))];
  const { code, stdout } = await run(args, { env: { LOG_TOKENS: '1', LOG_STREAM: '1' } });
  expect([code, stdout.startsWith('services:'), constraintsOf(stdout)]).toEqual([0, true, ON_AMD64]);
});

test('--check fails until --write has placed the file, and a placed file is not written again', async () => {
  const path = scratch('stack.yml', stack(at('REG/amd:1')));
  chmodSync(path, 0o640);
  const { mode } = statSync(path);
  expect(await run(['place', '--check', path])).toEqual({
    code: 1,
    stdout: '',
    stderr: `${path}:2: service web would change.\n  It has no placement yet. It would run on linux/amd64.\n1 of 1 workload would change, in 1 file.\n`,
  });
  expect(await run(['place', '--write', path])).toEqual({
    code: 0,
    stdout: '',
    stderr: `${path}:2: service web has changed.\n  It had no placement. It now runs on linux/amd64.\n1 of 1 workload changed, in 1 file.\n`,
  });
  expect(constraintsOf(readFileSync(path, 'utf8'))).toEqual(ON_AMD64);
  const { ino } = statSync(path);
  expect(await run(['place', '--check', path])).toEqual({ code: 0, stdout: '', stderr: '' });
  expect((await run(['place', '-w', path])).stderr).toBe('0 of 1 workload changed.\n');
  expect(statSync(path)).toMatchObject({ ino, mode });
  expect(readdirSync(dirname(path))).toEqual(['stack.yml']);
});

test('--write leaves a file that was edited while its images were being resolved', async () => {
  const { host, connected } = await silentServer();
  const path = scratch('stack.yml', stack(`${host}/app`));
  const { result } = start(['place', '-w', path, '--timeout', '2s', '--override', '*=linux/amd64']);
  await connected;
  writeFileSync(path, '# edited\n');
  expect(await result).toMatchObject({ code: 1, stderr: expect.stringContaining('it changed while') });
  expect(readFileSync(path, 'utf8')).toBe('# edited\n');
});

test('--json gives the text, the results and the reason for a fallback', async () => {
  const args = ['place', '-', '--json', '--fallback', 'unconstrained', '--fallback-on', 'NOT_FOUND'];
  const { stdout } = await run(args, { input: stack(at('REG/gone:1')) });
  expect(JSON.parse(stdout)).toMatchObject({
    text: stack(at('REG/gone:1')),
    changed: false,
    warnings: [{ code: 'UNCONSTRAINED' }],
    results: [{ name: 'web', images: [{ error: { code: 'NOT_FOUND', message: expect.stringContaining('gone') } }] }],
  });
});

test('--verbose shows requests and decisions on standard error alone', async () => {
  const { stdout, stderr } = await run(['place', '-', '--verbose'], { input: stack(at('REG/arm:1')) });
  expect(constraintsOf(stdout)).toEqual(ON_ARM64);
  expect(stderr).toContain(at('REG/v2/arm/manifests/1'));
  expect(stderr).toContain('<stdin>:2: service web: linux/arm64');
});

test('moby/moby#31427: a registry that never answers leads to the fallback, with a warning', async () => {
  const { host } = await silentServer();
  const args = [
    '--timeout',
    '300ms',
    '--fallback-platform',
    'linux/arm64',
    '--fallback-constraint',
    'node.role==worker',
  ];
  const { code, stdout, stderr } = await run(['place', '-', ...args], { input: stack(`${host}/app`) });
  expect([code, constraintsOf(stdout)]).toEqual([0, ['node.role==worker', ...ON_ARM64]]);
  expect(stderr).toMatch(/^warning: <stdin>:2: service web: .*\[USED_FALLBACK\]\n$/);
});

describe('flags', () => {
  test.each([
    ['--platform linux/arm64', 'both:1', 'node.platform.arch==aarch64'],
    ['--override */amd:*=linux/arm64,linux/s390x', 'amd:1', 'node.platform.arch!=x86_64'],
    ['--override */amd:*=any --platform linux/s390x', 'amd:1', 'node.platform.arch==s390x'],
    ['--override *=linux/386 --allow-32bit --platform linux/amd64', 'amd:1', 'node.platform.arch==x86_64'],
    ['--pin', 'amd:1', 'image: REG/amd:1@sha256:'],
    ['--digest-only', 'amd:1', 'image: REG/amd@sha256:'],
    ['--repin', `arm:1@sha256:${'0'.repeat(64)}`, 'node.platform.arch==aarch64'],
    ['--windows-build-label b', 'win:1', 'node.labels.b==10.0.17763'],
    ['--windows-build-label b --windows-isolation hyperv --windows-minimum-build 2022', 'win:1', 'b!=10.0.17763'],
    ['--windows-build-label b --windows-extra-host-build 20000', 'mixed:1', 'node.labels.b!=10.0.20000'],
  ])('%s', async (flags, image, expected) => {
    const { stdout } = await run(['place', '-', ...flags.split(' ')], { input: stack(at(`REG/${image}`)) });
    expect(stdout).toContain(at(expected));
  });

  test('--fallback-node-selector', async () => {
    const args = ['place', '-', '--offline', '--fallback-node-selector', 'pool=edge'];
    const { stdout } = await run(args, { input: deployment('a', at('REG/amd:1')) });
    expect(read(stdout).spec.template.spec.nodeSelector).toEqual({ pool: 'edge' });
  });

  test.each([
    ['List', { kind: 'RuntimeClass' }],
    ['RuntimeClassList', {}],
  ])('--runtime-classes, from a %s', async (kind, own) => {
    const item = {
      ...own,
      metadata: { name: 'vm' },
      handler: 'vm',
      scheduling: { nodeSelector: { 'kubernetes.io/arch': 'arm64' } },
    };
    const path = scratch('classes.json', JSON.stringify({ kind, items: [item] }));
    const input = deployment('a', at('REG/both:1'), '      runtimeClassName: vm\n');
    const { stdout } = await run(['place', '-', '--json', '--runtime-classes', path], { input });
    expect(JSON.parse(stdout).results[0].platforms).toEqual([{ os: 'linux', architecture: 'arm64' }]);
  });

  test('--existing-platforms', async () => {
    const Placement = { Platforms: [{ OS: 'linux', Architecture: 'amd64' }] };
    const input = JSON.stringify({ TaskTemplate: { ContainerSpec: { Image: at('REG/arm:1') }, Placement } });
    const { stdout } = await run(['place', '-', '--existing-platforms', 'replace'], { input });
    expect(JSON.parse(stdout).TaskTemplate.Placement.Platforms).toEqual([{ OS: 'linux', Architecture: 'arm64' }]);
  });
});

describe('a failure prints its cause, and no output', () => {
  test('when one image of several fails', async () => {
    const before = at(`${stack('REG/amd:1')}  db:\n    image: REG/gone:1\n`);
    const path = scratch('stack.yml', before);
    for (const flags of [[], ['--write']]) {
      const { code, stdout, stderr } = await run(['place', path, ...flags]);
      expect([code, stdout]).toEqual([1, '']);
      expect(stderr).toMatch(/^error: .*stack.yml:5: service db: .*\[NOT_FOUND\]\n$/);
    }
    expect(readFileSync(path, 'utf8')).toBe(before);
  });

  test('when the file cannot be read', async () => {
    const path = scratch('missing.yml');
    expect(await run(['place', path])).toEqual({
      code: 1,
      stdout: '',
      stderr: `error: Cannot read ${path}: there is no such file.\n`,
    });
    expect(await run(['place', dirname(path)])).toMatchObject({ code: 1, stderr: expect.stringContaining('folder') });
  });

  test('when standard input goes past the limit, without waiting for its end', async () => {
    const { child, result } = start(['place', '-'], { input: null });
    child.stdin.write(Buffer.alloc(65 * 2 ** 20, 'a'));
    expect(await result).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining('larger than 64 MiB') });
  });
});

test('a reader that closes the pipe early is no failure', async () => {
  const { child, result } = start(['place', '-'], { input: `kind: ConfigMap\n# ${'x'.repeat(2 ** 21)}\n` });
  child.stdout.once('data', () => child.stdout.destroy());
  expect(await result).toMatchObject({ code: 0, stderr: '' });
});

test.skipIf(process.platform === 'win32')('Ctrl-C exits with 130, and leaves the file as it was', async () => {
  const { host, connected } = await silentServer();
  const path = scratch('stack.yml', stack(`${host}/app`));
  const { child, result } = start(['place', '-w', path, '--timeout', '5m', '--fallback-platform', 'linux/amd64']);
  await connected;
  child.kill('SIGINT');
  expect(await result).toEqual({ code: 130, stdout: '', stderr: '' });
  expect(readFileSync(path, 'utf8')).toBe(stack(`${host}/app`));
});

test('of two overrides for one glob, the first wins', async () => {
  const flags = ['--override', '*=linux/arm64', '--override', '*=linux/amd64'];
  const { stdout } = await run(['place', '-', ...flags], { input: stack(at('REG/amd:1')) });
  expect(constraintsOf(stdout)).toEqual(ON_ARM64);
});

test.each([
  [['--offline'], 'amd', 'Add --archive'],
  [[], 'gone', 'never pushed, pass --cluster.'],
  [['--platform', 'linux/arm64'], 'amd', '--platform allows'],
  [['--fallback-node-selector', 'a=b'], 'amd', 'Give --fallback-platform or --fallback-constraint'],
  [[], 'win', 'set --windows-build-label'],
])('a message names the flag, not the option: %j', async (flags, name, text) => {
  const { stderr } = await run(['place', '-', ...flags], { input: stack(at(`REG/${name}:1`)) });
  expect(stderr).toContain(text);
  expect(stderr).not.toContain('`');
});
