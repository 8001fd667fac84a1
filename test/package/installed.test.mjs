// Runs in a project that has installed the package; see run.sh.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { readFile, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { after, test } from 'node:test';
import { promisify } from 'node:util';
import { placeService } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

const require = createRequire(import.meta.url);
const COMMAND = 'node_modules/.bin/image-placement';
const run = async (program, ...args) => (await promisify(execFile)(program, args, { timeout: 60_000 })).stdout;

const registry = await startTestRegistry();
after(() => registry.close());

const digest = await registry.push('team/web:1', ['linux/amd64', 'linux/arm64']);
const image = `${registry.host}/team/web:1`;
const service = { Name: 'web', TaskTemplate: { ContainerSpec: { Image: image } } };
const placedTask = {
  ContainerSpec: { Image: `${image}@${digest}` },
  Placement: {
    Platforms: [
      { Architecture: 'amd64', OS: 'linux' },
      { Architecture: 'arm64', OS: 'linux' },
    ],
  },
};

test('import places a service', async () => {
  assert.deepEqual((await placeService(service)).spec.TaskTemplate, placedTask);
});

test('require places a service', async () => {
  const output = await run(process.execPath, 'place.cjs', JSON.stringify(service));
  assert.deepEqual(JSON.parse(output).TaskTemplate, placedTask);
});

test('require and import share one copy of each entry point', () => {
  assert.equal(require('image-placement').placeService, placeService);
  assert.equal(require('image-placement/testing').startTestRegistry, startTestRegistry);
  assert.equal(typeof require('image-placement/webhook').admissionHandler, 'function');
});

test('a build that holds copies of dependencies holds their licences', async () => {
  const licences = (build) => readFile(`node_modules/image-placement/dist/${build}/LICENSES.txt`, 'utf8');
  assert.match(await licences('commonjs'), /^# p-limit .*\n\nMIT License/m);
  assert.match(await licences('bundler'), /^# undici .*\n\nMIT License/m);
});

test('the command places a service', async () => {
  await writeFile('service.json', JSON.stringify(service));
  const output = await run(COMMAND, 'place', 'service.json', '--pin');
  assert.deepEqual(JSON.parse(output).TaskTemplate, placedTask);
});

test('the command reports the version of the package', async () => {
  assert.equal((await run(COMMAND, '--version')).trim(), require('image-placement/package.json').version);
});
