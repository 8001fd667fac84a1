import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import ts from 'typescript';
import { stored } from '../stored.js';
import { type CommandLine, flagsOf, mainOf, type Manual, runNode, runProgram, startProject } from './run.js';

// Collects the programs, command lines, exports and flags of a built release, for store-release.ts.

const NOT_FOR_USERS = ['docs/architecture.md', 'docs/performance.md'];
/** They need packages that only test/compat installs. */
const NOT_COMPILED = ['cdk8s.ts', 'pulumi.ts'];

export async function readManual(root: string): Promise<Manual> {
  const read = (path: string) => readFileSync(join(root, path), 'utf8');
  const pages = readdirSync(join(root, 'docs'), { recursive: true, encoding: 'utf8' }).map((name) => `docs/${name}`);
  const blocks = ['README.md', ...pages.sort()]
    .filter((page) => page.endsWith('.md') && !NOT_FOR_USERS.includes(page))
    .flatMap((from) =>
      [...read(from).matchAll(/^ *```(\w*)\n(.*?)^ *```$/gms)].map(([, language, code]) => ({ from, language, code })),
    );
  const examples = readdirSync(join(root, 'examples'))
    .filter((name) => name.endsWith('.ts') && !NOT_COMPILED.includes(name))
    .map((name) => ({ from: `examples/${name}`, language: 'ts', code: read(`examples/${name}`) }));

  const earlier = stored<Manual>('manual.yaml').map(({ content }) => content);
  const seen = new Set([
    ...earlier.flatMap(({ programs }) => programs.map(({ code }) => code)),
    ...earlier.flatMap(({ commands }) => commands.map(({ line, config }) => `${line} ${config}`)),
  ]);
  const isNew = (key: string) => !seen.has(key) && Boolean(seen.add(key));

  const programs: Manual['programs'] = [];
  for (const { from, language, code } of [...blocks, ...examples]) {
    if ((language !== 'js' && language !== 'ts') || !isNew(code)) continue;
    // A program that starts no registry of its own needs the user's, so it is never run.
    const isWhole = code.includes('startTestRegistry(') && code.includes('console.log(');
    programs.push({ from, language, code, prints: isWhole ? await runProgram(root, code) : undefined });
  }

  const project = await startProject(root);
  const commands: Manual['commands'] = [];
  for (const block of blocks) {
    for (const command of commandsIn(block).filter(({ line, config }) => isNew(`${line} ${config}`))) {
      commands.push({ from: block.from, ...command, outcome: await project.run(command) });
    }
  }
  await project.close();

  const flags: Manual['flags'] = {};
  const [, list] = (await runNode(root, [mainOf(root), '--help'])).split(/^Commands:\n/m);
  for (const [, command] of list.split('\n\n')[0].matchAll(/^ {2}(?!help)([\w-]+)/gm)) {
    flags[command] = await flagsOf(root, command);
  }
  return { exports: exportsOf(root), flags, programs, commands };
}

function commandsIn({ from, language, code }: { from: string; language: string; code: string }): CommandLine[] {
  if (language === 'yaml' && from === 'docs/command-line.md') {
    return [{ line: 'place --config config.yaml stack.yml', config: code }];
  }
  if (language === 'yaml' && code.includes('kind: ImagePlacement')) return [{ line: 'kustomize', config: code }];
  if (language !== 'sh') return [];
  const helmArguments = [...code.matchAll(/--post-renderer-args (--\S+)/g)].map(([, argument]) => argument);
  if (helmArguments.length > 0) return [{ line: ['post-render', ...helmArguments].join(' ') }];
  return [...code.matchAll(/(?:^|\|) *image-placement ([^|\n]+)/gm)].map(([, line]) => ({ line: line.trim() }));
}

function exportsOf(root: string): Manual['exports'] {
  const { name, exports } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  const entries = Object.entries<any>(exports)
    .filter(([, { types }]) => types)
    .map(([path, { types }]) => ({ entry: name + path.slice(1), file: join(root, types.default) }));
  const program = ts.createProgram(
    entries.map(({ file }) => file),
    { module: ts.ModuleKind.NodeNext },
  );
  const checker = program.getTypeChecker();
  function namesIn(file: string) {
    const symbols = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(file)!)!);
    const isValue = (symbol: ts.Symbol) => (checker.getAliasedSymbol(symbol).flags & ts.SymbolFlags.Value) !== 0;
    const names = (some: ts.Symbol[]) => some.map((symbol) => symbol.name).sort();
    return { values: names(symbols.filter(isValue)), types: names(symbols.filter((symbol) => !isValue(symbol))) };
  }
  return Object.fromEntries(entries.map(({ entry, file }) => [entry, namesIn(file)]));
}
