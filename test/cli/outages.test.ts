import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { deployment, ON_AMD64, read } from '../files/support.js';
import { status } from '../support/faults.js';
import { startRegistry } from '../support/registry.js';
import { folderOf, run, stack } from './support.js';

const FALLBACK = '--fallback-platform linux/amd64';

async function project(write: (image: string) => string = stack, more: Record<string, string> = {}) {
  const registry = await startRegistry({ images: { 'app:1': 'linux/arm64' } });
  const image = `${registry.host}/app:1`;
  const cwd = folderOf({ 'a.yml': write(image), ...more });
  const text = () => readFileSync(join(cwd, 'a.yml'), 'utf8');
  const place = (flags: string) => run(['place', 'a.yml', '--retries', '0', ...flags.split(' ')], { cwd });
  return { registry, image, cwd, text, place };
}

test.each([
  [`--write ${FALLBACK}`, stack],
  [`--check ${FALLBACK}`, stack],
  [`--diff ${FALLBACK}`, stack],
  ['--write --fallback unconstrained', stack],
  [`--write ${FALLBACK} --fallback-on NOT_FOUND`, stack],
  ['--write', (image: string) => deployment('a', image, '      nodeSelector: { kubernetes.io/arch: arm64 }\n')],
])('%s stores no guess in an outage (%#)', async (flags, write) => {
  const { registry, image, text, place } = await project(write);
  registry.inject(status(503));
  const { code, stdout, stderr } = await place(flags);
  expect([code, stdout, text()]).toEqual([1, '', write(image)]);
  expect(stderr).toMatch(new RegExp(`^error: .*unchecked: ${image}\\. .*--fallback-on UNREACHABLE`, 'm'));
});

test.each([
  ['--write --offline'],
  ['--write --fallback-on TIMEOUT,UNREACHABLE'],
  ['--write --override *=linux/amd64'],
  ['--no-pin'],
])('%s takes the fallback or the override in an outage', async (flags) => {
  const { registry, text, place } = await project();
  registry.inject(status(503));
  const { code, stdout } = await place(`${flags} ${FALLBACK}`);
  expect([code, read(stdout || text()).services.web.deploy.placement.constraints]).toEqual([0, ON_AMD64]);
});

test('--write stores the fallback for a private image with no login', async () => {
  const { host } = await startRegistry({ auth: { username: 'ci', password: 'secret-1' } });
  const { text, place } = await project(() => stack(`${host}/sample/tool:1`));
  expect((await place(`--write ${FALLBACK}`)).code).toBe(0);
  expect(read(text()).services.web.deploy.placement.constraints).toEqual(ON_AMD64);
});

test("a file's own record passes no check in an outage, but what is deployed does", async () => {
  const { registry, image, cwd, text, place } = await project((name) => deployment('a', name));
  await place('--write');
  writeFileSync(join(cwd, 'live.yml'), text());
  writeFileSync(join(cwd, 'other.yml'), deployment('a', `${image}0`));
  registry.inject(status(503));
  const codes = [];
  for (const flags of ['', ' --previous other.yml', ' --previous live.yml'])
    codes.push((await place(`--check${flags}`)).code);
  expect(codes).toEqual([1, 1, 0]);

  const added = `${text()}---\n${deployment('b', `${image}0`)}`;
  writeFileSync(join(cwd, 'a.yml'), added);
  const { code, stderr } = await place(`--write --previous live.yml ${FALLBACK}`);
  expect([code, text(), stderr]).toEqual([1, added, expect.stringContaining(`1 image unchecked: ${image}0.`)]);
});

test('a stale cache or an archive that was asked for passes the check of a placed file', async () => {
  const { registry, cwd, place } = await project();
  await place('--write --cache-dir cache');
  await run(['save', '-o', 'bundle.tar', '-f', 'a.yml'], { cwd });
  registry.inject(status(503));
  const flags = ['--cache-dir cache', '--cache-dir cache --stale-if-error 1h', '--archive bundle.tar'];
  const results = await Promise.all(flags.map((one) => place(`--check ${one}`)));
  expect(results.map(({ code }) => code)).toEqual([1, 0, 0]);
});

test.each([
  [FALLBACK, '', 1],
  [`${FALLBACK} --fallback-on NOT_FOUND`, '', 0],
  [FALLBACK, 'fallbackOn: [NOT_FOUND]', 0],
  [`${FALLBACK} --fallback-on DENIED`, 'fallbackOn: [NOT_FOUND]', 1],
  [`${FALLBACK} --fallback-on DIGEST_MISMATCH`, '', 2],
])('a tag that does not exist, with %s and the configuration %j, exits with %i', async (flags, config, code) => {
  const { place } = await project((image) => stack(`${image}0`), { 'image-placement.config.yaml': config });
  expect((await place(`--write ${flags}`)).code).toBe(code);
});
