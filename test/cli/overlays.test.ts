import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { deployment, pullSecret, useRegistry } from '../files/support.js';
import { startRegistry } from '../support/registry.js';
import { OVERLAY_CASES, overlayFiles } from './overlay-cases.js';
import { folderOf, run, stack } from './support.js';

const fixture = useRegistry();
const { at } = fixture;
beforeAll(() => void fixture.registry.push('amd:2', 'linux/amd64'));

async function write(files: Record<string, string>, line = '.') {
  const cwd = folderOf(files);
  const { code, stderr } = await run(['place', '--write', ...line.split(' ')], { cwd });
  const isWritten = Object.entries(files).some(([name, text]) => readFileSync(join(cwd, name), 'utf8') !== text);
  return { code, stderr, isWritten, cwd };
}

describe('a kustomization', () => {
  const filesWith = (overlay: object, files = {}) => overlayFiles({ overlay, files }, fixture.registry.host);
  const toArm = { images: [{ name: 'REG/amd', newName: 'REG/arm' }] };
  const REFUSAL = /^error: base.web.yaml:1: Deployment web: \S+ changes its images.*`image-placement kustomize`/m;

  test.each(OVERLAY_CASES)('with $title is refused: $isRefused', async (one) => {
    const { code, stderr, isWritten, cwd } = await write(overlayFiles(one, fixture.registry.host));
    expect([code, isWritten, REFUSAL.test(stderr)]).toEqual(one.isRefused ? [1, false, true] : [0, true, false]);
    if (one.isRefused) expect(stderr).toContain(at(`REG/${one.built.at(-1)}`));
    else expect((await run(['place', '--check', '--fail-on-warning', '.'], { cwd })).code).toBe(0);
  });

  test.each([
    ['base prod', 1],
    ['prod base/web.yaml', 1],
    ['base/web.yaml prod/kustomization.yaml', 1],
    ['base', 0],
  ])('among the paths %s exits with %i', async (paths, code) => {
    const result = await write(filesWith(toArm), paths);
    expect([result.code, REFUSAL.test(result.stderr)]).toEqual([code, code === 1]);
  });

  test('in a parent folder fails --check, which says to undo the earlier --write', async () => {
    const { cwd } = await write(
      filesWith({}, { 'kustomization.yaml': JSON.stringify({ resources: ['base'], ...toArm }) }),
      'base',
    );
    const { code, stderr } = await run(['place', '--check', '.'], { cwd });
    expect([code, stderr]).toEqual([
      1,
      expect.stringMatching(/needs linux\/arm64.*allow linux\/amd64.*earlier --write/),
    ]);
  });

  test.each([
    ['linux/amd64', 0],
    ['linux/amd64,linux/arm64', 1],
  ])('that loses arm64 exits, for the fleet %s, with %i', async (fleet, code) => {
    const overlay = { images: [{ name: 'REG/both', newName: 'REG/amd' }] };
    const files = overlayFiles({ from: 'both:1', overlay }, fixture.registry.host);
    expect((await write(files, `. --fleet ${fleet}`)).code).toBe(code);
  });

  test('has a login in its image hidden', async () => {
    const { stderr } = await write(filesWith({ images: [{ name: 'REG/amd', newName: 'u:hunter2@REG/arm' }] }));
    expect([REFUSAL.test(stderr), stderr.includes('hunter2')]).toEqual([true, false]);
  });

  test('that runs our function may replace any image', async () => {
    const files = { 'prod/fn.yaml': 'apiVersion: image-placement/v1\nkind: ImagePlacement\n' };
    expect(await write(filesWith({ ...toArm, transformers: ['fn.yaml'] }, files))).toMatchObject({
      code: 0,
      stderr: expect.not.stringMatching(/warning|error/),
    });
  });

  test("has its image looked up with the base's pull secret", async () => {
    const login = { username: 'ci', password: 'secret-1' };
    const { host } = await startRegistry({ auth: login, images: { 'amd:1': 'linux/amd64', 'amd:2': 'linux/amd64' } });
    const web = `${deployment('web', 'REG/amd:1', '      imagePullSecrets: [{ name: login }]\n')}---\n${pullSecret(host, login)}`;
    const overlay = { images: [{ name: 'REG/amd', newTag: '2' }] };
    expect((await write(overlayFiles({ overlay, files: { 'base/web.yaml': web } }, host))).code).toBe(0);
  });

  const fieldPaths = ['spec.template.spec.containers.0.image'];
  test.each([
    [{ replacements: [{ targets: [{ select: { kind: 'Deployment' }, fieldPaths }] }] }, true],
    [{ replacements: [{ targets: [{ select: { kind: 'Job' }, fieldPaths }] }] }, false],
    [{ patches: [{ target: { name: 'web' }, patch: '[{ op: copy, from: /a, path: /spec/image }]' }] }, true],
    [{ images: [{ name: '.*', newTag: '2' }] }, true],
    [{ patches: [{ target: { labelSelector: 'a=b' }, patch: deployment('a', 'b') }] }, true],
    [{ patches: [{ target: { name: 'w.*' }, patch: 'spec: { replicas: 2 }' }] }, false],
  ])('with %j warns that it was not followed: %s', async (overlay, warns) => {
    const { code, stderr } = await write(filesWith(overlay));
    expect([code, /may replace its images.*\[NOT_PLACED\]/.test(stderr)]).toEqual([0, warns]);
  });

  test('that multiplies its bases without end is an error', async () => {
    const levels = Array.from({ length: 40 }, (_, level) => {
      const below = level === 0 ? '../base' : `../${level - 1}`;
      return [`${level}/kustomization.yaml`, `resources: [${below}, ${below}]`];
    });
    const many = Array.from({ length: 300 }, (_, name) => deployment(`d${name}`, 'REG/amd:1')).join('---\n');
    const { code, stderr } = await write(filesWith({}, { ...Object.fromEntries(levels), 'base/web.yaml': many }));
    expect([code, stderr]).toEqual([1, expect.stringContaining('lists the same folders too often')]);
  });

  test('that lists itself, or cannot be parsed, is left to Kustomize', async () => {
    const files = { 'base/kustomization.yaml': 'resources: [web.yaml, .]\n', 'other/kustomization.yaml': 'images: [' };
    expect((await write(filesWith({}, files))).code).toBe(0);
  });
});

describe('stack files', () => {
  const [AMD, ARM, BOTH] = ['amd', 'arm', 'both'].map((name) => stack(`REG/${name}:1`));
  const constrained = (tag: string, rule: string) =>
    `    deploy:\n      placement:\n        constraints: ${tag} [${rule}]\n`;
  const withHost = (files: object) => Object.fromEntries(Object.entries(files).map(([name, text]) => [name, at(text)]));

  test.each([
    { 'compose.yml': AMD, 'compose.prod.yml': ARM },
    { 'compose.yaml': AMD, 'compose.override.yaml': ARM },
    { 'docker-compose.yml': AMD, 'docker-compose-prod.yml': ARM },
    { 'stack.base.yml': AMD, 'stack.prod.yml': ARM },
    { 'base.yml': AMD, 'prod.yml': ARM },
    { 'compose.yml': AMD, 'compose.prod.yml': BOTH + constrained('', 'node.platform.arch==aarch64') },
    { 'shop.yml': `${AMD}  db:\n    image: REG/both:1\n`, 'edge.yml': `${ARM}  db:\n    user: db\n` },
    { 'lib/shop.yml': AMD, 'edge.yml': `${ARM}    extends: { file: lib/shop.yml, service: web }\n` },
    { 'shop.yml': `${AMD}  edge:\n    image: REG/arm:1\n    extends: web\n` },
  ])('that merge to no node are refused: %j', async (files) => {
    const { code, stderr, isWritten } = await write(withHost(files));
    expect([code, isWritten]).toEqual([1, false]);
    expect(stderr).toMatch(
      /^error: .*needs linux\/arm64, but \S+:2 would keep it on linux\/amd64.*docker stack config/m,
    );
  });

  test.each([
    { 'shop.yml': AMD, 'blog.yml': ARM, 'shop-admin.yml': ARM },
    { 'compose.shop.yml': AMD, 'compose.blog.yml': ARM },
    { 'a/compose.yml': AMD, 'b/compose.prod.yml': ARM },
    { 'compose.yml': `name: shop\n${AMD}`, 'compose.blog.yml': `name: blog\n${ARM}` },
    { 'compose.yml': BOTH, 'compose.x86.yml': AMD, 'compose.pi.yml': ARM },
    { 'compose.yml': AMD, 'compose.prod.yml': stack('REG/amd:2') },
    { 'compose.yml': AMD, 'compose.prod.yml': BOTH },
    { 'compose.yml': AMD, 'compose.prod.yml': 'services:\n  web:\n    user: web\n  db:\n    image: REG/arm:1\n' },
    { 'compose.yml': AMD + constrained('', 'node.platform.arch==x86_64'), 'compose.pi.yml': ARM },
    { 'compose.yml': AMD, 'compose.pi.yml': ARM + constrained('!override', 'node.role==worker') },
  ])('that are separate, or merge well, are written: %j', async (files) => {
    const { code, isWritten, cwd } = await write(withHost(files));
    expect([code, isWritten, (await run(['place', '--check', '.'], { cwd })).code]).toEqual([0, true, 0]);
  });
});
