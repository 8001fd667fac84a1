import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, describe, expect, test } from 'vitest';
import { release, RELEASE_FOLDER, working, WORKING_FOLDER } from './builds.js';

const node = async (...args: string[]) => (await promisify(execFile)(process.execPath, args)).stdout;

test('every name that the release exports is still exported', () => {
  expect(Object.keys(working)).toEqual(expect.arrayContaining(Object.keys(release)));
});

describe("the release's examples", () => {
  // Inside the checkout, the name `image-placement` means the working tree.
  const folder = join(WORKING_FOLDER, 'build/release-examples');
  const tsc = join(WORKING_FOLDER, 'node_modules/typescript/bin/tsc');

  beforeAll(async () => {
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(folder, { recursive: true });
    for (const name of ['examples', 'tsconfig.json']) {
      cpSync(join(RELEASE_FOLDER, name), join(folder, name), { recursive: true });
    }
    const report = readFileSync(join(RELEASE_FOLDER, 'test/api/image-placement.api.md'), 'utf8');
    const types = [...report.matchAll(/^export (?:interface|type) (\w+)/gm)].map(([, name]) => name);
    expect(types).toContain('Placed');
    writeFileSync(join(folder, 'examples/types.ts'), `export type { ${types.join()} } from 'image-placement';`);
    await node(tsc, '-p', join(folder, 'examples'));
    cpSync(join(folder, 'build/examples'), join(RELEASE_FOLDER, 'build/examples'), { recursive: true });
  }, 120_000);

  // The admission example is left out, since it needs the loopback registry that the handler now refuses.
  test.each([
    'air-gap',
    'audit',
    'kubernetes-deployment',
    'place-batch',
    'place-file',
    'quick-start',
    'resolve-images',
    'site-names',
    'windows-workload',
  ])('%s prints what it printed with the release', async (name) => {
    const [before, after] = await Promise.all(
      [RELEASE_FOLDER, folder].map((root) => node(join(root, `build/examples/${name}.js`))),
    );
    // Each run has its own port, and a message may be reworded after the code of its warning.
    const stable = (text: string) => text.replace(/127\.0\.0\.1:\d+/g, 'HOST').replace(/([A-Z]+_[A-Z]+):? .*/g, '$1');
    expect(stable(after)).toBe(stable(before));
  });
});

test.each(['inspect', 'place', 'audit', 'save', 'post-render', 'kustomize', 'webhook'])(
  '`%s` takes every flag that it took in the release',
  async (command) => {
    const [before, after] = await Promise.all(
      [RELEASE_FOLDER, WORKING_FOLDER].map(async (root) => {
        const help = await node(join(root, 'dist/cli/main.js'), command, '--help');
        return [...help.matchAll(/^ {2}((?:-\w, )?--[\w-]+(?: <)?)/gm)].map(([, flag]) => flag);
      }),
    );
    expect(before).toContain('--timeout <');
    expect(after).toEqual(expect.arrayContaining(before));
  },
);
