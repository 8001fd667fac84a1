import { X509Certificate } from 'node:crypto';
import { existsSync, readFileSync, symlinkSync } from 'node:fs';
import { startTestRegistry } from 'image-placement/testing';
import { describe, expect, onTestFinished, test } from 'vitest';
import { deployment, IMAGES, ON_ARM64, read, useRegistry } from '../files/support.js';
import { redirect } from '../support/faults.js';
import { startRegistry } from '../support/registry.js';
import { run, scratch, stack } from './support.js';

const fixture = useRegistry();
const { at } = fixture;

async function ownRegistry() {
  const registry = await startTestRegistry({ images: IMAGES });
  onTestFinished(() => registry.close());
  return registry;
}

describe('inspect', () => {
  test('shows platforms, Windows releases and digests', async () => {
    const digest = fixture.registry.push('shown:1', ['linux/arm/v7', 'windows(10.0.20348.1)/amd64']);
    const { code, stdout, stderr } = await run(['inspect', at('REG/shown:1'), at('REG/amd:1')]);
    expect([code, stderr]).toEqual([0, '']);
    expect(stdout).toContain(at(`REG/shown:1\n  Digest:  ${digest}\n`));
    expect(stdout).toMatch(/^ {2}linux\/arm\/v7 +- +sha256:\w{64}$/m);
    expect(stdout).toMatch(/^ {2}windows\(10.0.20348.1\)\/amd64 +Windows Server 2022 +sha256:\w{64}$/m);
    expect(stdout).toMatch(/^ {2}linux\/amd64 +sha256:\w{64}$/m);
  });

  test('reports each image that fails, shows the others, and exits with 1', async () => {
    const { code, stdout, stderr } = await run(['inspect', '--json', at('REG/gone:1'), at('REG/arm:1')]);
    expect(JSON.parse(stdout)).toMatchObject([
      { image: at('REG/gone:1'), error: { code: 'NOT_FOUND' } },
      { image: at('REG/arm:1'), platforms: [{ os: 'linux', architecture: 'arm64' }] },
    ]);
    expect([code, stderr]).toEqual([1, expect.stringMatching(/^error: .*gone.*\n$/)]);
  });

  test('--mirror is asked in place of the registry', async () => {
    const origin = await ownRegistry();
    const { code } = await run([
      'inspect',
      `${origin.host}/arm:1`,
      '--mirror',
      `${origin.host}=${fixture.registry.url}`,
    ]);
    expect([code, origin.requests]).toEqual([0, []]);
  });

  test('--plain-http tries no TLS', async () => {
    const { code, stderr } = await run(['inspect', at('REG/arm:1'), '--plain-http', at('REG'), '-v']);
    expect([code, stderr.includes('http://'), stderr.includes('https://')]).toEqual([0, true, false]);
  });

  test('--cache-dir answers during an outage, with --stale-if-error or --tag-ttl', async () => {
    const registry = await ownRegistry();
    const args = ['inspect', `${registry.host}/arm:1`, '--cache-dir', scratch('cache'), '--retries', '0'];
    await run(args);
    await registry.close();
    expect((await run(args)).code).toBe(1);
    expect((await run([...args, '--stale-if-error', '1h'])).stdout).toContain('(stale)');
    expect((await run([...args, '--tag-ttl', '1h'])).stdout).toContain('linux/arm64');
  });
});

describe('save', () => {
  test('carries the images of files and arguments across an air gap', async () => {
    const registry = await ownRegistry();
    const bundle = scratch('images.tar');
    const env = { HOST: registry.host };
    const file = scratch('stack.yml', stack('${HOST}/arm:1'));
    const input = deployment('a', `${registry.host}/amd:1`);
    const saved = await run(['save', '-o', bundle, '--var', 'HOST', '-f', file, '-f', '-', `${registry.host}/win:1`], {
      env,
      input,
    });
    expect(saved).toEqual({ code: 0, stdout: `Saved 3 images to ${bundle}\n`, stderr: '' });

    const asked = registry.requests.length;
    const { stdout } = await run(['place', file, '--offline', '--archive', bundle], { env });
    expect(read(stdout).services.web.deploy.placement.constraints).toEqual(ON_ARM64);
    expect(registry.requests).toHaveLength(asked);

    await registry.close();
    const inspected = await run(['inspect', `${registry.host}/win:1`, '--archive', bundle, '--retries', '0']);
    expect(inspected).toMatchObject({ code: 0, stdout: expect.stringContaining('Windows Server 2019') });
    expect(inspected.stderr).toContain('[SOURCE_OUTAGE]');
  });

  test('--repin adds the tags of pinned images', async () => {
    const digest = fixture.registry.push('pinned:1', ['linux/amd64']);
    const args = ['save', '-o', scratch('images.tar'), '-f', '-', '--repin', '--json'];
    const { stdout } = await run(args, { input: stack(at(`REG/pinned:1@${digest}`)) });
    expect(JSON.parse(stdout).map(({ reference }: any) => reference)).toContain(at('REG/pinned:1'));
  });

  test('writes nothing when an image fails, or when the file has none', async () => {
    const bundle = scratch('images.tar');
    expect((await run(['save', '-o', bundle, at('REG/amd:1'), at('REG/gone:1')])).code).toBe(1);
    expect((await run(['save', '-o', bundle, '-f', '-'], { input: 'kind: Secret' })).code).toBe(1);
    expect(existsSync(bundle)).toBe(false);
  });
});

test('--version is the package’s', async () => {
  const { version } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8'));
  expect(await run(['--version'])).toEqual({ code: 0, stdout: `${version}\n`, stderr: '' });
});

test.each(['inspect', 'tags', 'place', 'audit', 'save', 'post-render', 'kustomize', 'webhook', 'help'])(
  'the help of %s fits 80 columns',
  async (command) => {
    const { stdout } = await run(command === 'help' ? [command] : [command, '--help']);
    expect([stdout.includes('Usage:'), stdout.split('\n').filter(({ length }) => length > 80)]).toEqual([true, []]);
  },
);

test.each(['inspect', 'place', 'audit', 'save'])(
  'the help of %s has examples, and the manual has its flags',
  async (command) => {
    const { code, stdout } = await run([command, '--help']);
    expect([code, stdout]).toEqual([0, expect.stringContaining('Examples:')]);
    const manual = readFileSync(new URL('../../docs/command-line.md', import.meta.url), 'utf8');
    for (const [, flag] of stdout.matchAll(/^ {2}(?:-\w, )?(--[\w-]+)/gm)) expect(manual).toContain(flag);
  },
);

test.each([
  ['', 'Usage:'],
  ['plaec x', 'Did you mean place?'],
  ['place', 'missing required argument'],
  ['place a b', 'too many arguments'],
  ['place - --write', 'needs a file'],
  ['place a --write --check', 'cannot be used with'],
  ['place - --runtime-classes -', 'only once'],
  ['place - --timeout 30', 'with its unit'],
  ['place - --retries x', 'whole number'],
  ['place - --override app', 'Write it like'],
  ['place - --platform linux,', 'It is empty'],
  ['place - --platform amd64/linux', 'the OS comes first'],
  ['place - --fallback reject --fallback-platform linux/amd64', 'cannot be used with'],
  ['place - --declared', 'need --archive'],
  ['place - --stale-if-error 1h', 'needs --cache-dir'],
  ['save -o x', 'Name an image'],
  ['save -o - REG/amd:1', 'standard output'],
  ['save -o x -f ./x', 'would replace'],
])('`%s` is wrong use', async (line, message) => {
  const result = await run(at(line).split(' ').filter(Boolean), { input: stack(at('REG/amd:1')) });
  expect(result).toEqual({ code: 2, stdout: '', stderr: expect.stringContaining(message) });
});

describe('on a terminal', () => {
  test('progress is shown and wiped, and errors are coloured unless NO_COLOR is set', async () => {
    const args = ['inspect', at('REG/gone:1')];
    const coloured = await run(args, { terminal: true });
    expect(coloured.stderr).toMatch(/^\rResolved 1 of 1: .*\r +\r/);
    expect(coloured.stderr).toContain('\x1b[31merror:');
    expect((await run(args, { terminal: true, env: { NO_COLOR: '1' } })).stderr).not.toContain('\x1b');
  });

  test('`place -` does not wait for typing', async () => {
    expect(await run(['place', '-'], { terminal: true, input: null })).toMatchObject({ code: 2, stdout: '' });
  });
});

test('save does not replace its own input through a link', async () => {
  const [path, link] = [scratch('stack.yml', stack(at('REG/amd:1'))), scratch('link')];
  symlinkSync(path, link);
  expect((await run(['save', '-o', link, '-f', path])).code).toBe(2);
  expect(readFileSync(path, 'utf8')).toBe(stack(at('REG/amd:1')));
});

test('a missing archive is noticed while the registry is up', async () => {
  const result = await run(['inspect', '--archive', scratch('none.tar'), at('REG/amd:1')]);
  expect(result).toMatchObject({ code: 1, stderr: expect.stringMatching(/none\.tar.*INVALID_ARCHIVE/) });
});

test('a bad --archive-name is wrong use', async () => {
  expect((await run(['inspect', '--offline', '--archive', 'x', '--archive-name', 'A B', 'app'])).code).toBe(2);
});

describe("a registry's error names the flag that helps", () => {
  test('for a host that does not speak TLS', async () => {
    const [registry, storage] = [await startRegistry(), await startRegistry()];
    registry.inject(redirect(307, ({ path }) => `https://${storage.host}${path}`));
    const { stderr } = await run(['inspect', `${registry.host}/sample/web:1`]);
    expect(stderr).toContain(`${storage.host} does not speak TLS. If plain HTTP is intended, set --plain-http. [TLS]`);
  });

  test('for a private CA', async () => {
    const { stderr } = await run(['inspect', `${(await startRegistry({ tls: true })).host}/sample/web:1`]);
    expect([stderr.includes('with --ca'), stderr.includes('`')]).toEqual([true, false]);
  });
});

test.each([
  ['PEM', (pem: string) => pem],
  ['PEM in UTF-16', (pem: string) => Buffer.from(`\ufeff${pem}`, 'utf16le')],
  ['DER', (pem: string) => new X509Certificate(pem).raw],
])('--ca trusts a certificate that is saved as %s', async (_, save) => {
  const { host, hosts } = await startRegistry({ tls: true });
  const path = scratch('ca.crt', save(hosts[host].ca));
  expect(await run(['inspect', '--ca', `${host}=${path}`, `${host}/sample/web:1`])).toMatchObject({
    code: 0,
    stderr: '',
  });
});
