import { execFileSync } from 'node:child_process';
import { readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { saveBundle } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { deployment, ON_AMD64, ON_ARM64, pullSecret, read, useRegistry } from '../files/support.js';
import { startRegistry } from '../support/registry.js';
import { folderOf, run, stack } from './support.js';

const { at } = useRegistry();
const NAME = 'image-placement.config.yaml';
const constraintsOf = (text: string) => read(text).services.web.deploy?.placement?.constraints;

const placeWith = (config: string | Uint8Array, flags: string[] = [], input = stack(at('REG/both:1'))) =>
  run(['place', '-', ...flags], { input, cwd: folderOf({ [NAME]: config }) });

describe('a file in the working folder', () => {
  test('sets placing options, and its use is printed', async () => {
    const { code, stdout, stderr } = await placeWith('platforms: [linux/arm64]\npin: true\n');
    expect([code, constraintsOf(stdout), stderr]).toEqual([0, ON_ARM64, `Using ${NAME}: platforms, pin.\n`]);
    expect(stdout).toContain('both:1@sha256:');
  });

  test('loses to a flag, and is not read with --no-config', async () => {
    const config = 'platforms: [linux/arm64]\npin: true\n';
    const { stdout } = await placeWith(config, ['--platform', 'linux/amd64', '--no-pin']);
    expect([constraintsOf(stdout), stdout.includes('@sha256')]).toEqual([ON_AMD64, false]);
    expect(await placeWith('nonsense: [', ['--no-config'])).toMatchObject({ code: 0, stderr: '' });
  });

  test("a flag's override comes before the file's, and the file's others stay", async () => {
    const config = "overrides:\n  '*/gone:*': [linux/amd64]\n  '*/lost:*': [linux/amd64]\n";
    const input = `${stack(at('REG/gone:1'))}  db:\n    image: ${at('REG/lost:1')}\n`;
    const { services } = read((await placeWith(config, ['--override', '*/gone:1=linux/arm64'], input)).stdout);
    expect([services.web, services.db].map(({ deploy }) => deploy.placement.constraints)).toEqual([ON_ARM64, ON_AMD64]);
  });

  test('gives the same result however it was saved', async () => {
    const saved = Buffer.from('\uFEFF# café\r\n---\r\nplatforms: [linux/arm64]\r\n', 'utf16le');
    expect(constraintsOf((await placeWith(saved)).stdout)).toEqual(ON_ARM64);
  });

  test('may not set hosts, logins, sources, caches or paths', async () => {
    const lines = [
      "hosts: { '*': { plainHttp: true } }",
      'credentials: secret.json',
      'sources: [engine]',
      'cache: { directory: cache }',
      'registryConfig: registries.yaml',
      'runtimeClasses: [classes.yaml]',
      'previous: live.yaml',
      'nodes: nodes.yaml',
      'namespace: kube-system',
      'stack: shop',
      'allowLocalHosts: true',
    ];
    const { code, stdout, stderr } = await placeWith(lines.join('\n'));
    expect([code, stdout]).toEqual([2, '']);
    expect(stderr.match(/(?<=yaml:)\d+(?=: `\w+` needs --config)/g)).toEqual(lines.map((_, line) => `${line + 1}`));
  });

  test.skipIf(process.platform === 'win32')('is read through a link only if it is named', async () => {
    const cwd = folderOf({});
    symlinkSync(join(folderOf({ secrets: 'opensesame: x\n' }), 'secrets'), join(cwd, NAME));
    const [found, named] = await Promise.all(
      [[], ['--config', NAME]].map((flags) => run(['inspect', at('REG/amd:1'), ...flags], { cwd })),
    );
    expect([found.code, found.stderr.includes('opensesame'), named.stderr.includes('opensesame')]).toEqual([
      2,
      false,
      true,
    ]);
  });

  test.skipIf(process.platform === 'win32')('is refused if it is a pipe, which would never end', async () => {
    const cwd = folderOf({});
    execFileSync('mkfifo', [join(cwd, NAME)]);
    expect((await run(['inspect', at('REG/amd:1')], { cwd })).stderr).toContain('not a regular file');
  });
});

test.each([
  ['pin: true\nflete: [linux/amd64]\n', /yaml:2: "flete" is no option\. The nearest is "fleet"/],
  ['windows:\n  isolation: process\n  buildLable: b\n', /yaml:3: .*"buildLabel"/],
  ['pullSecret: a\n', /For --pull-secret, write `credentials`/],
  ['failOnWarning: true\n', /Pass --fail-on-warning on the command line/],
  ['pin: yes please\n', /yaml:1: `pin` must be true, false/],
  ['\nfleet:\n', /yaml:2: `fleet` has no value/],
  ['fallback: maybe\n', /yaml:1: `fallback` must be/],
  ['pin: true\npin: false\n', /yaml:2: .*repeated/],
  ['- pin\n', /yaml:1: The options must be a mapping/],
  ['pin: true\n---\npin: false\n', /yaml:3: Only one document/],
  ['fleet: [\n', /yaml:\d: This is not valid YAML/],
  ['pni: true\nflet: []\n', /yaml:1: .*"pin".*\n.*yaml:2: .*"fleet"/],
])('%j is wrong use, with its line', async (config, message) => {
  expect(await placeWith(config)).toEqual({ code: 2, stdout: '', stderr: expect.stringMatching(message) });
});

describe('a file that --config names', () => {
  test('sets hosts, logins and the cache, with paths that are relative to it', async () => {
    const login = { username: 'ci', password: 'secret-1' };
    const registry = await startRegistry({ tls: true, auth: { scheme: 'basic', ...login } });
    const cwd = folderOf({
      'ci/ca.pem': registry.hosts[registry.host].ca,
      'ci/login.yaml': pullSecret(registry.host, login),
      'ci/options.yaml': `hosts:\n  ${registry.host}: { ca: ca.pem }\ncredentials: login.yaml\ncache: { directory: cache }\n`,
      [NAME]: 'nonsense: [',
    });
    const result = await run(['inspect', '--config', 'ci/options.yaml', `${registry.host}/sample/tool:1`], { cwd });
    expect(result).toEqual({ code: 0, stderr: '', stdout: expect.stringContaining('linux/amd64') });
    expect(readdirSync(join(cwd, 'ci/cache'))).not.toEqual([]);
  });

  test('sets sources and variables', async () => {
    const config = 'sources:\n  - archive: bundle.tar\nenv: { NAME: arm }\n';
    const folder = folderOf({ [NAME]: config });
    await saveBundle([at('REG/arm:1')], join(folder, 'bundle.tar'));
    const args = ['place', '-', '--json', '--config', join(folder, NAME)];
    const { results } = JSON.parse((await run(args, { input: stack(at('REG/$NAME:1')) })).stdout);
    expect(results[0].images).toMatchObject([
      { image: at('REG/arm:1'), source: expect.stringContaining('bundle.tar') },
    ]);
  });

  test('shows no password in an error', async () => {
    const { code, stderr } = await placeWith('credentials:\n  example.test: { password: hunter2 }\n', [
      '--config',
      NAME,
    ]);
    expect([code, stderr]).toEqual([2, expect.stringContaining(`${NAME}:`)]);
    expect(stderr).not.toContain('hunter2');
  });

  test('must exist', async () => {
    expect((await placeWith('', ['--config', 'gone.yaml'])).stderr).toContain('gone.yaml: there is no such file');
  });
});

test('audit and save read it too', async () => {
  const cwd = folderOf({
    [NAME]: 'fleet: [linux/amd64, linux/arm64]\nrepin: true\n',
    'a.yaml': deployment('a', at('REG/amd:1')),
    'b.yaml': deployment('b', at(`REG/arm:1`)),
  });
  const audited = await run(['audit', '--json', 'a.yaml'], { cwd });
  expect(JSON.parse(audited.stdout).items).toMatchObject([{ status: 'at-risk' }]);
  expect(await run(['save', '-o', 'b.tar', '-f', 'b.yaml'], { cwd })).toMatchObject({
    code: 0,
    stderr: `Using ${NAME}: fleet, repin.\n`,
  });
});

test('the webhook reads it too', async () => {
  const cwd = folderOf({ [NAME]: 'enforce: true\n' });
  const { code, stderr } = await run(['webhook', '--tls-cert', 'tls.crt', '--tls-key', 'tls.key'], { cwd });
  expect([code, stderr]).toEqual([2, expect.stringContaining('`enforce` needs --config')]);
});
