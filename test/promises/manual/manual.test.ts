import { fileURLToPath } from 'node:url';
import ts from 'typescript';
import { afterAll, describe, expect, test } from 'vitest';
import { stored } from '../stored.js';
import { flagsOf, type Manual, runNode, runProgram, startProject } from './run.js';

// A program that follows the manual of any release works with the working tree's build.

const ROOT = fileURLToPath(new URL('../../..', import.meta.url)).replaceAll('\\', '/');

/** The upgrade steps of CHANGELOG.md that a stored program needs. No other change to one is allowed. */
const UPGRADE_STEPS: { releases: string[]; apply: (code: string) => string }[] = [
  {
    // `admissionHandler` contacts no loopback registry by default.
    releases: ['1.1.0'],
    apply(code) {
      const [, server] = /const (\w+) = await startTestRegistry/.exec(code) ?? [];
      if (!server || !code.includes('admissionHandler({')) return code;
      const registry = `new RegistryClient({ allowLocalHosts: false, hosts: { [${server}.host]: {} } })`;
      const edited = code.replaceAll('admissionHandler({', `$& registry: ${registry},`);
      return `import { RegistryClient } from 'image-placement';\n${edited}`;
    },
  },
  {
    // The webhook denies a pod that provably runs nowhere.
    releases: ['1.1.0'],
    apply: (code) => code.replaceAll('admissionHandler({', '$& enforce: false,'),
  },
  {
    // An audit no longer takes a `Platforms` list of an unknown author for Docker's.
    releases: ['1.1.0'],
    apply: (code) => code.replace('await audit(services, {', "$& existingPlatforms: 'replace',"),
  },
];

const upgraded = (code: string, release: string) =>
  UPGRADE_STEPS.filter(({ releases }) => releases.includes(release)).reduce((text, { apply }) => apply(text), code);

/** An audit of 1.1.0 listed the workloads that are ok. */
const upgradedLine = (line: string, release: string) =>
  release === '1.1.0' ? line.replace(/^audit /, '$&--all ') : line;

/** Compiles the files as if they were in examples/, so against the built declarations. */
function typeErrorsIn(sources: Record<string, string>): string {
  const folder = `${ROOT}examples`;
  const { config } = ts.readConfigFile(`${folder}/tsconfig.json`, ts.sys.readFile);
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, folder);
  // The manual's fragments are written for `strict` alone.
  Object.assign(options, { rootDir: ROOT, noUncheckedIndexedAccess: false, exactOptionalPropertyTypes: false });
  const files = new Map(Object.entries(sources).map(([name, code]) => [`${folder}/${name}.ts`, code]));
  files.set(`${folder}/context.ts`, ts.sys.readFile(`${ROOT}test/promises/manual/context.d.ts`)!);
  const host = ts.createCompilerHost(options);
  host.readFile = (path) => files.get(path) ?? ts.sys.readFile(path);
  return ts.formatDiagnostics(ts.getPreEmitDiagnostics(ts.createProgram([...files.keys()], options, host)), host);
}

const manuals = stored<Manual>('manual.yaml');
const project = await startProject(ROOT);
afterAll(() => project.close());

test('the manual of 1.1.0 is stored', () => {
  expect(manuals.map(({ release }) => release)).toContain('1.1.0');
});

describe.each(manuals)('release $release', ({ release, content: { exports, flags, programs, commands } }) => {
  test.each(Object.entries(exports))('%s still exports its values', async (entry, { values }) => {
    const script = `console.log(Object.keys(await import('${entry}')).join(' '))`;
    const names = (await runNode(ROOT, ['--input-type=module', '--eval', script])).trim().split(' ');
    expect(names).toEqual(expect.arrayContaining(values));
  });

  test('its TypeScript compiles, and its types are still exported', () => {
    // A fragment may leave out its imports.
    const imports = exports['image-placement'].values.map((name) => `const ${name}: typeof sdk.${name};`);
    const types = Object.entries(exports).map(([entry, { types }]) => `export type { ${types} } from '${entry}';`);
    const sources = programs.flatMap(({ from, language, code }, at) =>
      language === 'ts' ? [[`${from.replace(/\W/g, '-')}-${at}`, upgraded(code, release)]] : [],
    );
    const errors = typeErrorsIn({
      ...Object.fromEntries(sources),
      imports: `import type * as sdk from 'image-placement'; declare global { ${imports.join('\n')} }`,
      types: types.join('\n'),
    });
    expect(errors).toBe('');
  }, 120_000);

  test.concurrent.each(Object.entries(flags))('`%s` still takes its flags', async (command, before) => {
    expect(await flagsOf(ROOT, command)).toEqual(expect.arrayContaining(before));
  });

  const runnable = programs.filter(({ prints }) => prints !== undefined);
  test.concurrent.each(runnable)('a program of $from prints what it printed', async ({ code, prints }) => {
    expect(await runProgram(ROOT, upgraded(code, release))).toBe(prints);
  });

  test.concurrent.each(commands)('`$line` of $from does what it did', async ({ outcome, ...command }) => {
    expect(await project.run({ ...command, line: upgradedLine(command.line, release) })).toEqual(outcome);
  });
});
