import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { deployment, ON_AMD64, ON_ARM64, read, useRegistry } from '../files/support.js';
import { folderOf, run, stack } from './support.js';

const fixture = useRegistry();
const { at } = fixture;

const SECRET = 'ghp-0123456789';
const env = { CI_TOKEN: SECRET };

describe.each([
  ['an image', 'REG/x:${CI_TOKEN}', ''],
  ['an image with a default', 'REG/amd:${CI_TOKEN:-1}', ''],
  ['a value in a .env file', 'REG/amd:${TAG}', 'TAG=${CI_TOKEN:-1}'],
  ['a bare name in a .env file', 'REG/x:${CI_TOKEN}', 'CI_TOKEN'],
])('%s cannot read the environment', (_, image, vars) => {
  test.each([
    'place --check --report report.json stack.yml',
    'place --write stack.yml',
    'place --json stack.yml',
    'place web.yaml',
    'audit --fleet linux/amd64 stack.yml',
    'audit --fleet linux/amd64 web.yaml',
    'save -o bundle.tar -f stack.yml',
    'post-render',
  ])('in %s', async (command) => {
    const input = deployment('web', at(image));
    const cwd = folderOf({ 'stack.yml': stack(at(image)), 'web.yaml': input, '.env': vars, 'report.json': '' });
    const asked = fixture.registry.requests.length;
    const { code, stdout, stderr } = await run([...command.split(' '), '--vars', '.env'], { cwd, env, input });
    expect([code, fixture.registry.requests.length]).toEqual([1, asked]);
    expect(stderr).toContain('--var CI_TOKEN');
    expect(stdout + stderr + readFileSync(join(cwd, 'report.json'), 'utf8')).not.toContain(SECRET);
  });
});

test.each([
  ['--var with no value takes it from the environment', '--write --var NAME', { NAME: 'arm' }, ON_ARM64],
  ['--var with a value wins over all else', '--write --var NAME=arm --vars .env', { NAME: 'amd' }, ON_ARM64],
  ['--var for a variable that is not set leaves the default', '--write --var NAME', {}, ON_AMD64],
  ['a .env file is read in place of the environment', '--write --vars .env', { NAME: 'arm' }, ON_AMD64],
  ['a .env file may use a named variable', '--write --vars derived.env --var CPU', { CPU: 'arm' }, ON_ARM64],
  ['the configuration is read in place of the environment', '--write --config c.yml', { NAME: 'amd' }, ON_ARM64],
  ['the environment wins over a .env file in a printed stack', '--vars .env', { NAME: 'arm' }, ON_ARM64],
])('%s', async (_, flags, env, expected) => {
  const cwd = folderOf({
    'stack.yml': `${stack(at('REG/${NAME:-amd}:1'))}    volumes: ['\${HOME}/data:/data']\n`,
    '.env': 'NAME=amd\nOTHER=${HOME}',
    'derived.env': 'NAME=${CPU}',
    'c.yml': 'env: { NAME: arm }',
  });
  const { stdout } = await run(['place', 'stack.yml', ...flags.split(' ')], { cwd, env });
  const placed = read(stdout || readFileSync(join(cwd, 'stack.yml'), 'utf8'));
  expect(placed.services.web.deploy.placement.constraints).toEqual(expected);
});

test('a variable that is not set is an error that names the flags', async () => {
  const { stderr } = await run(['place', '--check', '-'], { input: stack('app:${TAG}') });
  expect(stderr).toContain('TAG, which is not set. Set it with --var or --vars');
});

test.each([
  ['place stack.yml', '${TAG}', '.env'],
  ['place --check app', '${TAG:?Pick a release.}', join('app', '.env')],
  ['place -', '$TAG', '.env'],
  ['place --vars app/.env app/stack.yml', '$TAG', '.env'],
  ['audit --fleet linux/amd64 stack.yml', '$TAG', '.env'],
  ['save -o bundle.tar -f app/stack.yml', '$TAG', join('app', '.env')],
])('%s names the .env file that was not read', async (command, tag, file) => {
  const input = stack(`app:${tag}`);
  const cwd = folderOf({ 'stack.yml': input, '.env': 'TAG=1', 'app/stack.yml': input, 'app/.env': '' });
  const { code, stderr } = await run(command.split(' '), { cwd, input });
  expect([code, stderr]).toEqual([1, expect.stringContaining(`Pass --vars ${file} `)]);
});

test.each([
  ['was read', '.env', ['--vars', './.env']],
  ['is a folder', '.env/pyvenv.cfg', []],
])('a .env that %s is not named', async (_, name, flags) => {
  const cwd = folderOf({ 'stack.yml': stack('app:$TAG'), [name]: '' });
  expect((await run(['place', 'stack.yml', ...flags], { cwd })).stderr).toContain('Set it with --var or --vars');
});

test.each([
  ['a variable', stack('REG/arm:$TAG-alpine')],
  ['a key above a merge', deployment('a', 'REG/both:1', '        <<: { image: "REG/arm:1" }\n')],
])('audit judges the image that would be deployed, with %s', async (_, text) => {
  const flags = ['--fleet', 'linux/amd64,linux/arm64', '--var', 'TAG=1', '--json'];
  const { stdout } = await run(['audit', '-', ...flags], { input: at(text) });
  expect(JSON.parse(stdout).items).toMatchObject([{ status: 'at-risk', images: [{ image: at('REG/arm:1') }] }]);
});
