import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { deployment, useRegistry } from '../files/support.js';
import { folderOf, run, stack } from './support.js';

const { at } = useRegistry();

describe.each(['u:SECRET@REG/a', 'SECRET@REG', 'https://u:SEC/RET@REG/a:1'])('the login in %s', (written) => {
  test.each([
    'inspect --json IMAGE',
    'inspect --archive-name IMAGE',
    'inspect --mirror a.test=IMAGE a.test/b',
    'save -o bundle.tar IMAGE',
    'place --check --json --report report.json stack.yml',
    'audit --json --fleet linux/amd64 web.yaml',
  ])('is not shown by %s', async (command) => {
    const image = at(written);
    const cwd = folderOf({ 'stack.yml': stack(image), 'web.yaml': deployment('web', image), 'report.json': '' });
    const { code, stdout, stderr } = await run(command.replace('IMAGE', image).split(' '), { cwd, terminal: true });
    expect(code).not.toBe(0);
    expect(stdout + stderr + readFileSync(join(cwd, 'report.json'), 'utf8')).not.toMatch(/SEC\/?RET/);
  });
});

test.each([
  'place --check --verbose .',
  'place --check --json .',
  'audit --fleet linux/amd64,linux/arm64 ::error::a.yaml',
  'inspect --retries \x1b[2J\n::error::',
])('no control character or CI command of a file or an argument is printed by %j', async (command) => {
  const selector = '      nodeSelector: { kubernetes.io/arch: "a\\e[2J\\x9b\\n::error::b ##[error]c" }\n';
  const cwd = folderOf({
    '::error::a.yaml': deployment('"a\\x9b ##vso[task.complete]"', at('REG/amd:1')),
    'b\x1b[2J\n::error::.yaml': deployment('b', at('REG/amd:1'), command.includes('json') ? '' : selector),
  });
  const { code, stdout, stderr } = await run(command.split(' '), { cwd });
  expect(code).not.toBe(0);
  expect(stdout + stderr).not.toMatch(/(?!\n)\p{Cc}|^\s*::|##(vso)?\[/mu);
});

test.each(['inspect --password=SECRET', 'place - --var DB-PASS=SECRET'])(
  '%s does not show the value',
  async (command) => {
    expect(await run(command.split(' '))).toMatchObject({ code: 2, stderr: expect.not.stringContaining('SECRET') });
  },
);

test('one run reports each image that fails, and a conflict among the others', async () => {
  const containers = ['a:1', 'b:1', 'x`fleet`', 'c:1'].map((image, at) => ({ name: `c${at}`, image }));
  const overrides = ['--override', 'a:1=linux/amd64', '--override', 'b:1=linux/arm64'];
  const { stderr } = await run(['place', '-', '--offline', ...overrides], { input: JSON.stringify({ containers }) });
  expect(stderr.match(/\[[A-Z_]+\]/g)).toEqual(['[INVALID_REFERENCE]', '[NOT_FOUND]', '[NO_COMMON_PLATFORM]']);
  // The library's advice names a flag, and the user's own text does not.
  expect(stderr).toContain('Add --archive');
  expect(stderr).toContain('"x`fleet`"');
});
