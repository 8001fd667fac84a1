import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { deployment, ON_ARM64, useRegistry } from '../files/support.js';
import { folderOf, run, stack } from './support.js';

const { at } = useRegistry();

const crlf = (text: string) => text.replaceAll('\n', '\r\n');
const utf16 = (text: string) => Buffer.from(crlf(text), 'utf16le');

type Save = (text: string) => string | Uint8Array;

const READ: [string, Save][] = [
  ['a byte order mark', (text) => `\uFEFF${text}`],
  ['CRLF', crlf],
  ['UTF-16', (text) => utf16(`\uFEFF${text}`)],
  ['big-endian UTF-16', (text) => utf16(`\uFEFF${text}`).swap16()],
];
const REFUSED: [string, Save][] = [
  ['Windows-1252', (text) => Buffer.from(text, 'latin1')],
  ['one Latin-1 byte', (text) => Buffer.concat([Buffer.from(`${text}# 日本 `), Buffer.of(0xe9, 0x0a)])],
  ['UTF-16 with no mark', utf16],
];

const FILES = {
  'stack.yml': `# Zoë\n${stack('REG/${NAME}:1')}`,
  'web.yaml': `# Zoë\n${deployment('web', 'REG/both:1')}`,
  '.env': '# Zoë\nNAME=both\n',
  'image-placement.config.yaml': '# Zoë\nplatforms: [linux/arm64]\n',
};

describe.each(Object.keys(FILES) as (keyof typeof FILES)[])('%s', (name) => {
  async function write(save: Save) {
    const clean = Object.fromEntries(Object.entries(FILES).map(([file, text]) => [file, at(text)]));
    const cwd = folderOf({ ...clean, [name]: save(at(FILES[name])) });
    const result = await run(['place', '--write', '--vars', '.env', '.'], { cwd });
    const [stackText, workload] = ['stack.yml', 'web.yaml'].map((file) => readFileSync(join(cwd, file), 'utf8'));
    return { ...result, stackText, workload };
  }

  test.each(READ)('with %s is read as a clean one is', async (_, save) => {
    const { code, stackText, workload } = await write(save);
    expect(code).toBe(0);
    for (const text of ['# Zoë', ...ON_ARM64]) expect(stackText).toContain(text);
    expect(workload).toMatch(/# Zoë[^]*- arm64/);
    expect(workload).not.toContain('- amd64');
  });

  test.each(REFUSED)('with %s is refused, and nothing is written', async (_, save) => {
    const { code, stderr, stackText, workload } = await write(save);
    expect(code).not.toBe(0);
    expect(stderr).toMatch(new RegExp(`${name}:\\d+: .*Save it as UTF-8`));
    expect(`${stackText}${workload}`).not.toContain('image-placement');
  });
});

test.each<[string, Save, string]>([
  ['keeps a UTF-8 mark and CRLF', (text) => `\uFEFF${crlf(text)}`, '\uFEFF'],
  ['turns UTF-16 into UTF-8, and keeps CRLF', (text) => utf16(`\uFEFF${text}`), ''],
])('--write %s', async (_, save, mark) => {
  const text = `# Zoë 日本\n${stack(at('REG/arm:1'))}`;
  const cwd = folderOf({ 'stack.yml': save(text) });
  await run(['place', '--write', 'stack.yml'], { cwd });
  expect(readFileSync(join(cwd, 'stack.yml'), 'utf8')).toContain(`${mark}${crlf(text)}    deploy:\r\n`);
});

test('a file in another code page that is no deployment file does not fail its folder', async () => {
  const cwd = folderOf({
    'stack.yml': stack(at('REG/arm:1')),
    'fr.yml': Buffer.from('menu:\n  services: Prestations proposées\n', 'latin1'),
  });
  expect(await run(['place', '--write', '.'], { cwd })).toMatchObject({
    code: 0,
    stderr: expect.not.stringContaining('fr.yml'),
  });
});
