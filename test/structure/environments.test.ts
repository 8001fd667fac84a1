import { execFile } from 'node:child_process';
import { chmodSync, mkdirSync, symlinkSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { PlacementError } from 'image-placement';
import { expect, test } from 'vitest';
import { scratch } from '../cli/support.js';
import { startRegistry } from '../support/registry.js';
import { deadHost } from '../support/server.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const require = createRequire(import.meta.url);
const node = async (args: string[], options?: object) =>
  String((await promisify(execFile)(process.execPath, args, options)).stdout);

test('a user id with no account and no home can resolve images, and has no logins', async () => {
  const registry = await startRegistry({ tls: true });
  // Only root can become a user with no account. For anyone else, homedir() is made to fail as it then would.
  const script = `
    const sdk = require(${JSON.stringify(join(ROOT, 'dist/index.js'))});
    if (process.getuid?.() === 0) process.setuid(54321);
    else require('node:os').homedir = () => { throw new Error('uv_os_homedir returned ENOENT'); };
    require('node:module').syncBuiltinESMExports();
    new sdk.RegistryClient({ hosts: ${JSON.stringify(registry.hosts)} })
      .resolve('${registry.host}/sample/tool:1')
      .then(({ platforms, warnings }) => console.log(JSON.stringify([platforms, warnings])));`;
  const output = await node(['-e', script], { env: {} });
  expect(JSON.parse(output)).toEqual([[{ os: 'linux', architecture: 'amd64' }], []]);
});

test("a folder of Docker's certs.d that the user may not read does not break daemon.json", async () => {
  const registry = await startRegistry();
  const path = scratch('daemon.json', '{ "registry-mirrors": [] }');
  const locked = join(dirname(path), 'certs.d/other.test');
  mkdirSync(locked, { recursive: true });
  chmodSync(dirname(path), 0o755);
  chmodSync(locked, 0);
  // Root may read any folder. The first client loads the modules, which the other user may not be able to read.
  const script = `
    const sdk = require(${JSON.stringify(join(ROOT, 'dist/index.js'))});
    const resolve = () =>
      new sdk.RegistryClient({ registryConfig: ${JSON.stringify(path)}, credentials: [] }).resolve('${registry.host}/sample/tool:1');
    resolve()
      .then(() => process.getuid?.() === 0 && process.setuid(54321))
      .then(resolve)
      .then(({ platforms }) => console.log(platforms[0].architecture));`;
  expect(await node(['-e', script]).finally(() => chmodSync(locked, 0o700))).toBe('amd64\n');
});

test('under tsx in a CommonJS project, placeFile uses the fallback, and its errors are PlacementErrors', async () => {
  const text = `services: { web: { image: "${await deadHost()}/app" } }`;
  const program = scratch(
    'main.ts',
    `import { placeFile, PlacementError } from 'image-placement';
    async function main() {
      const { warnings } = await placeFile('${text}', { fallback: { platforms: ['linux/amd64'] } });
      const error = await placeFile('services: 1').catch((error) => error);
      console.log(warnings[0].code, error instanceof PlacementError);
    }
    main();`,
  );
  mkdirSync(join(dirname(program), 'node_modules'));
  symlinkSync(ROOT, join(dirname(program), 'node_modules/image-placement'), 'junction');
  expect(await node([require.resolve('tsx/cli'), program], { cwd: dirname(program) })).toBe('USED_FALLBACK true\n');
});

test('instanceof holds across two copies of the package, and still tells subclasses apart', () => {
  const { PlacementError: Other } = require('../../dist/index.js');
  class Special extends PlacementError {}
  expect(Other).not.toBe(PlacementError);
  expect(new Other('TLS', '') instanceof PlacementError).toBe(true);
  expect(new Special('TLS', '') instanceof Other).toBe(true);
  expect(new Special('TLS', '') instanceof Special).toBe(true);
  expect(new PlacementError('TLS', '') instanceof Special).toBe(false);
  for (const value of [new Error('x'), { name: 'PlacementError', code: 'TLS' }, null, 'TLS']) {
    expect((value as unknown) instanceof PlacementError).toBe(false);
  }
});
