import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

test("the README's example prints what the README shows", async () => {
  const root = new URL('../../', import.meta.url);
  const readme = readFileSync(new URL('README.md', root), 'utf8');
  const [, code, output] = /```js\n(.*?)```\s+```text\n(.*?)```/s.exec(readme)!;
  const options = { cwd: fileURLToPath(root), env: { ...process.env, FORCE_COLOR: '0' }, timeout: 25_000 };
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', code], options);
  expect(stdout).toBe(output);
});

test('the audit that ends `npm start` prints what the README shows', async () => {
  const root = new URL('../../', import.meta.url);
  const [, output] = /```text\n(An audit.*?)```/s.exec(readFileSync(new URL('README.md', root), 'utf8'))!;
  const script = fileURLToPath(new URL('build/examples/audit.js', root));
  expect((await promisify(execFile)(process.execPath, [script], { timeout: 25_000 })).stdout).toBe(`\n${output}`);
});
