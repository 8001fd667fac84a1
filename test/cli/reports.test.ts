// What `audit` and `place` print for people, for CI and for Kustomize.
import { startTestRegistry } from 'image-placement/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { AMD, ARM64, ARM7 } from '../support/answers.js';
import { admitted, ARCH, deployment, KUBE_NODES, podSpec, requiring, rule, term } from '../support/kubernetes.js';
import { folderOf, run, stack } from './support.js';

let registry: Awaited<ReturnType<typeof startTestRegistry>>;
beforeAll(async () => {
  const images = { 'web:1': [AMD, ARM64], 'old:1': [AMD], 'old:2': [AMD, ARM64], 'tool:1': [AMD], 'pi:1': [AMD, ARM7] };
  registry = await startTestRegistry({
    images: Object.fromEntries(Object.entries(images).map(([name, own]) => [`library/${name}`, own])),
  });
});
afterAll(() => registry.close());

const FLEET = ['--fleet', `${AMD},${ARM64}`];
const named = (name: string, image: string, fields?: object, metadata?: object) => ({
  ...deployment(image, fields),
  metadata: { name, ...metadata },
});
const yaml = (...objects: object[]) => objects.map((object) => stringify(object)).join('---\n');
const inFolder = (files: Record<string, string>, args: string[], options?: object) =>
  run([...args, '--mirror', `docker.io=http://${registry.host}`, '--mirrors-only', 'docker.io'], {
    cwd: folderOf(files),
    ...options,
  });

describe('audit', () => {
  const FILES = {
    'a/apps.yaml': yaml(named('web', 'web:1'), named('tool', 'tool:1'), named('one', 'old:1')),
    'b.json': JSON.stringify(
      { apiVersion: 'v1', kind: 'List', items: [named('two', 'old:1', { nodeSelector: { [ARCH]: 'amd64' } })] },
      null,
      1,
    ),
    'notes.yaml': 'text: no workload\n',
  };

  test('reads a folder, and lists each cause once, the most common first', async () => {
    const { code, stdout, stderr } = await inFolder(FILES, [
      'audit',
      '.',
      ...FLEET,
      '--target',
      'arm64',
      '--find-updates',
    ]);
    const lineOf = (name: string) => FILES['a/apps.yaml'].split('\n').indexOf(`  name: ${name}`) - 2;
    expect([code, stderr, stdout]).toEqual([
      1,
      '',
      `\
old:1 runs on linux/amd64, not on linux/arm64. Update it to old:2.
  at risk  Deployment one *  a/apps.yaml:${lineOf('one')}
  blocked  Deployment two    b.json:5

tool:1 runs on linux/amd64, not on linux/arm64. Build it for that, or use
another image.
  at risk  Deployment tool *  a/apps.yaml:${lineOf('tool')}

The nodeSelector kubernetes.io/arch In [amd64] keeps it off linux/arm64. Remove
or widen that.
  blocked  Deployment two  b.json:5

Fix: place 2 workloads again, and deploy. That restarts the 2 marked *.

4 workloads: 2 at risk, 2 ok; 3 blocked from linux/arm64
`,
    ]);
  });

  test('lists what is ok with --all, and in JSON gives files and lines', async () => {
    const [all, json] = await Promise.all(
      ['--all', '--json'].map((flag) => inFolder(FILES, ['audit', '.', ...FLEET, flag])),
    );
    expect(all.stdout).toContain(`on ${AMD}, ${ARM64}, and have no problem.\n  ok  Deployment web `);
    expect(all.stdout).toContain(`on ${AMD}, and have no problem.\n  ok  Deployment two `);
    expect(JSON.parse(json.stdout).items.at(-1)).toMatchObject({ name: 'two', file: 'b.json', line: 5 });
  });

  test('has colour on a terminal, unless NO_COLOR is set', async () => {
    const [coloured, plain] = await Promise.all(
      [{}, { NO_COLOR: '1' }].map((env) => inFolder(FILES, ['audit', '.', ...FLEET], { terminal: true, env })),
    );
    expect(coloured.stdout).toContain('\x1b[31mat risk');
    expect(plain.stdout).toBe(coloured.stdout.replaceAll(/\p{Cc}\[\d+m/gu, ''));
  });

  test('judges a base as each overlay builds it, its patches included', async () => {
    const base = { 'base/app.yaml': yaml(named('app', 'app')), 'base/kustomization.yaml': 'resources: [app.yaml]\n' };
    const overlay = (image: string) =>
      `resources: [../base]\nimages: [{ name: app, newName: ${image}, newTag: '1' }]\n`;
    const files = { ...base, 'a/kustomization.yaml': overlay('web'), 'b/kustomization.yaml': overlay('tool') };
    const statuses = async (given: Record<string, string>) =>
      JSON.parse((await inFolder(given, ['audit', '.', ...FLEET, '--json'])).stdout).items.map(
        ({ status }: any) => status,
      );
    expect(await statuses(files)).toEqual(['ok', 'at-risk']);
    const { stdout } = await inFolder({}, ['place', '--patches', '-'], { input: yaml(named('app', 'tool:1')) });
    expect(await statuses({ ...files, 'c/kustomization.yaml': `resources: [../b]\n${stdout}` })).toEqual(['ok', 'ok']);
  });
});

describe.each([
  ['audit', ...FLEET],
  ['place', '--check'],
])('%s --format', (...command) => {
  const NAME = '[x](http://a.test)<b>@admin,`c`%0A\n::stop-commands::x ##[error]';
  const FILES = { 'a,b:c.yaml': `\n${yaml(named(NAME, 'tool:1'))}` };

  test('github annotates the file and line, and a name stays text', async () => {
    const { code, stdout } = await inFolder(FILES, [...command, '.', '--format', 'github']);
    const [annotation, summary, ...rest] = stdout.split('\n');
    expect([code, summary, rest, stdout.includes('##[')]).toEqual([
      1,
      expect.stringMatching(/^1 .*workload/),
      [''],
      false,
    ]);
    expect(annotation).toMatch(
      /^::error file=a%2Cb%3Ac.yaml,line=2,title=Deployment [^:,]*%250A[^:,]*::\w.*linux\/amd64/,
    );
  });

  test('markdown sums up, and a name stays text', async () => {
    const { stdout } = await inFolder(FILES, [...command, '.', '--format', 'markdown']);
    expect(stdout).toMatch(/^### 1 .*\n\n.*`linux\/amd64`.*\n\n- \*\*.*Deployment/);
    const active = stdout
      .split('\n')[4]
      .replaceAll(/\\.|`[^`]*`/g, '')
      .replace(/^- \*\*[\w ]+\*\*/, '');
    expect(active).not.toMatch(/[[\]<>@`*#]|http/);
  });

  test.each(['github', 'markdown'])('%s shows an error too', async (format) => {
    const { code, stdout } = await inFolder({ 'a.yaml': 'kind: [\n' }, [...command, 'a.yaml', '--format', format]);
    expect([code, stdout]).toEqual([
      1,
      expect.stringMatching(/a\.yaml.*line=\d.*INVALID_SPEC|INVALID_SPEC[^]*a\.yaml:\d/),
    ]);
  });
});

describe.each([['audit', ...FLEET], ['place']])('%s --patches', (...command) => {
  const patchesOf = async (...objects: object[]) => {
    const { stdout, stderr } = await inFolder({}, [...command, '--patches', '-'], { input: yaml(...objects) });
    expect(stdout).not.toContain('opensesame');
    return stdout ? parse(stdout).patches : stderr;
  };
  const withSecret = { containers: [{ name: 'a', image: 'tool:1', env: [{ name: 'KEY', value: 'opensesame' }] }] };

  test('has a target for each workload that must change, and only placement', async () => {
    const [{ target, patch }, ...rest] = await patchesOf(
      named('a.b', 'tool:1', withSecret),
      named('web', 'web:1', { nodeSelector: { [ARCH]: 'amd64' } }, { annotations: { 'image-placement/skip': 'true' } }),
    );
    expect([
      target,
      rest,
      admitted(
        parse(patch),
        KUBE_NODES.filter(({ metadata }) => /^a..64$/.test(metadata.name)),
      ),
    ]).toEqual([{ group: 'apps', kind: 'Deployment', name: 'a\\.b' }, [], ['amd64']]);
  });

  test('goes into the lists of a custom resource', async () => {
    const groups = { workerGroupSpecs: [{ groupName: 'a', template: { spec: podSpec('tool:1', withSecret) } }] };
    const [{ patch }] = await patchesOf({
      apiVersion: 'ray.io/v1',
      kind: 'RayCluster',
      metadata: { name: 'ray' },
      spec: groups,
    });
    expect(parse(patch)).toContainEqual({
      op: 'add',
      path: '/spec/workerGroupSpecs/0/template/spec/affinity',
      value: expect.anything(),
    });
  });

  test('tells namesakes apart by their namespaces, or else refuses', async () => {
    const [a, b] = ['a', 'b'].map((namespace) => named('app', 'tool:1', {}, { namespace, uid: namespace }));
    const namespaces = async (...objects: object[]) =>
      (await patchesOf(...objects)).map(({ target }: any) => target.namespace);
    expect([await namespaces(a), await namespaces(a, b), await namespaces(named('app', 'tool:1'), b)]).toEqual([
      [undefined],
      ['a', 'b'],
      ['default', 'b'],
    ]);
    expect(await patchesOf(named('app', 'tool:1'), named('app', 'pi:1'))).toMatch(/namesake/);
  });

  test('does not select a namesake that is skipped', async () => {
    const skipped = named('app', 'pi:1', {}, { namespace: 'b', annotations: { 'image-placement/skip': 'true' } });
    expect(await patchesOf(named('app', 'tool:1'), skipped)).toMatchObject([{ target: { namespace: 'default' } }]);
  });

  test("keeps what a folder's kustomization adds, and a value that looks like a number", async () => {
    const own = requiring(term(rule('a', 'In', '0o17', 'on')));
    const patch = stringify(
      { apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name: 'a' }, spec: { template: { spec: own } } },
      { defaultStringType: 'QUOTE_DOUBLE' },
    );
    const files = {
      'a.yaml': yaml(named('a', 'tool:1')),
      'kustomization.yaml': stringify({ resources: ['a.yaml'], patches: [{ patch }] }),
    };
    const { stdout } = await inFolder(files, [...command, '--patches', '.']);
    expect(stdout).toMatch(/- "0o17"\s+- "on"[^]*kubernetes.io\/arch/);
  });

  test('is an empty list if nothing changes, and refuses a stack file', async () => {
    expect(await patchesOf(named('a', 'tool:1', {}, { annotations: { 'image-placement/skip': 'true' } }))).toEqual([]);
    const { code, stdout } = await inFolder({}, [...command, '--patches', '-'], { input: stack('tool:1') });
    expect([code > 0, stdout]).toEqual([true, '']);
  });
});

test('place --patches leaves a variable as it is written', async () => {
  const { stdout } = await inFolder({}, ['place', '--patches', '--var', 'TAG=1', '-'], {
    input: yaml(named('a', 'tool:${TAG}')),
  });
  expect(Object.keys(parse(parse(stdout).patches[0].patch).spec.template.spec)).toEqual(['affinity']);
});

describe('place', () => {
  const FILES = { 'a.yaml': yaml(named('a', 'pi:1'), named('b', 'pi:1')), 'b.yaml': yaml(named('c', 'pi:1')) };

  test('prints a shared warning once, with the flag that ends it', async () => {
    const warningsWith = async (...flags: string[]) =>
      (await inFolder(FILES, ['place', '--diff', '.', ...flags])).stderr.match(/^warning: .*/gm) ?? [];
    expect(await warningsWith()).toEqual([
      expect.stringMatching(/a.yaml:1: Deployment a and 2 more: .*--cluster or --fleet/),
    ]);
    expect([(await warningsWith('--verbose')).length, await warningsWith(...FLEET)]).toEqual([3, []]);
  });

  test('--check says how much it could not see', async () => {
    const release = (name: string) => ({
      apiVersion: 'helm.toolkit.fluxcd.io/v2',
      kind: 'HelmRelease',
      metadata: { name },
      spec: {},
    });
    const { stderr } = await inFolder({ 'a.yaml': yaml(release('a'), release('b')) }, ['place', '--check', '.']);
    expect(stderr).toMatch(
      /HelmRelease a and 1 more: .*--patches.*\n0 of 0 workloads would change. The images of 2 objects could not be checked/,
    );
  });
});
