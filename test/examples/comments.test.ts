import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import ts from 'typescript';
import { expect, test } from 'vitest';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** A longer line may wrap in the API reference. */
const MAX_COLUMNS = 80;

const MAIN_EXPORTS = [
  ...['placeService', 'placeWorkload', 'placeServiceSync', 'placeWorkloadSync', 'placeFile', 'findImages'],
  ...['findImagesInFile', 'resolveImages', 'audit', 'checkSwarmNodes', 'checkKubernetesNodes', 'saveBundle'],
  ...['archiveSource', 'engineSource', 'manifestStoreSource', 'RegistryClient', 'admissionHandler'],
  ...['startTestRegistry', 'findTag', 'selectPlatform'],
];

/** Each block of code in a doc comment of src/, with the name that the comment is about. */
const examples = readdirSync(join(ROOT, 'src'), { recursive: true, encoding: 'utf8' })
  .filter((file) => file.endsWith('.ts'))
  .flatMap((file) => {
    const source = readFileSync(join(ROOT, 'src', file), 'utf8');
    return [...source.matchAll(/\* ```ts\n(.*?) *\* ```\n(?=.*?\*\/\s*(?:(?:export|async|function|class) )*(\w+))/gs)];
  })
  .map(([, code, name]) => ({ name, code: code.replace(/^ *\* ?/gm, '') }));

test.each(MAIN_EXPORTS)('the comment of %s has an example that uses it', (name) => {
  expect(examples.find((example) => example.name === name)?.code).toContain(`${name}(`);
});

test('the examples in comments fit the page', () => {
  const lines = examples.flatMap(({ code }) => code.split('\n'));
  expect(lines.filter((line) => line.length > MAX_COLUMNS)).toEqual([]);
});

// They are compiled as if they were in examples/, so against the built package. They are not run, since most name
// real images.
test('the examples in comments compile', () => {
  const folder = join(ROOT, 'examples').replaceAll('\\', '/');
  const { config } = ts.readConfigFile(`${folder}/tsconfig.json`, ts.sys.readFile);
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, folder);
  const files = new Map(examples.map(({ name, code }, at) => [`${folder}/${name}-${at}.ts`, code]));
  const host = ts.createCompilerHost(options);
  host.readFile = (path) => files.get(path) ?? ts.sys.readFile(path);
  const program = ts.createProgram([...files.keys()], options, host);
  expect(ts.formatDiagnostics(ts.getPreEmitDiagnostics(program), host)).toBe('');
}, 120_000);
