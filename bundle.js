// Usage: node bundle.js BUILD... Writes the package's JavaScript, and tsc its types. docs/testing.md says what each is for.
import { readdirSync, readFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { isAbsolute, join } from 'node:path';
import { build } from 'rolldown';

const ENTRY_POINTS = { index: 'src/index.ts', testing: 'src/testing/index.ts', webhook: 'src/webhook/index.ts' };

/** These have no CommonJS form. */
const ES_MODULES_ONLY = ['@exodus/bytes', 'leven', 'p-limit', 'p-retry'];
/** These call `require` for Node's built-in modules, and an ES module bundle has no `require`. */
const REQUIRING_BUILT_INS = ['socks', 'undici', 'yaml'];
/** Most runs of the command need these, and they load faster as a part of its build. */
const SLOW_TO_LOAD = ['lru-cache', 'valibot', 'yaml'];

const { dependencies } = JSON.parse(readFileSync('package.json', 'utf8'));

/** The named dependencies are copied into the build, with whatever they need. The others stay imports. */
function inlining(inlined) {
  const kept = Object.keys(dependencies).filter((name) => !inlined.includes(name));
  return (id) => kept.some((name) => id === name || id.startsWith(`${name}/`));
}

/** Answers `require` of a built-in module with `process.getBuiltinModule`, which is as lazy and works in any format. */
function builtInsWithoutRequire() {
  const PREFIX = '\0built-in:';
  return {
    name: 'built-ins-without-require',
    resolveId(id, _importer, { kind }) {
      // The prefix covers modules that only a later Node.js has.
      if (!isBuiltin(id) && !id.startsWith('node:')) return null;
      return kind === 'require-call' ? PREFIX + id : { id, external: true };
    },
    load: (id) =>
      id.startsWith(PREFIX) ? `module.exports = process.getBuiltinModule('${id.slice(PREFIX.length)}');` : null,
  };
}

/** CommonJS gets the declarations of the ES modules, and no copy, so that a class is one type in a mixed project. */
function declarations() {
  return {
    name: 'declarations',
    generateBundle() {
      for (const [name, path] of Object.entries(ENTRY_POINTS)) {
        const source = [
          '// @ts-ignore With "module": "node16", TypeScript objects to an ES module here, although only its types are used.',
          `export * from '${path.replace(/^src(.*)ts$/, '..$1js')}';\n`,
        ].join('\n');
        this.emitFile({ type: 'asset', fileName: `${name}.d.cts`, source });
      }
    },
  };
}

/** Has Node.js take the folder's .js files for CommonJS, so that the command keeps its path. */
function commonJsFolder() {
  return {
    name: 'commonjs-folder',
    generateBundle() {
      this.emitFile({ type: 'asset', fileName: 'package.json', source: '{ "type": "commonjs" }\n' });
    },
  };
}

/** Writes the licence of each package that was copied into the build. */
function licences() {
  return {
    name: 'licences',
    generateBundle() {
      const folders = [...this.getModuleIds()]
        .filter((id) => isAbsolute(id))
        .flatMap((id) => /^.*[\\/]node_modules[\\/](?:@[^\\/]+[\\/])?[^\\/]+/.exec(id) ?? []);
      const notices = [...new Set(folders)].map((folder) => {
        const { name, version } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
        const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
        if (!file) this.error(`${name} has no licence file.`);
        return `# ${name} ${version}\n\n${readFileSync(join(folder, file), 'utf8').trim()}\n`;
      });
      this.emitFile({ type: 'asset', fileName: 'LICENSES.txt', source: notices.sort().join('\n') });
    },
  };
}

// `dynamicImportInCjs: false` turns import() into require(), since Jest refuses import().
const COMMONJS = { cleanDir: true, format: 'cjs', strict: true, dynamicImportInCjs: false, comments: { jsdoc: false } };

const BUILDS = {
  // Node.js loads a few large modules in half the time of the many small ones.
  node: {
    input: Object.fromEntries(
      Object.values(ENTRY_POINTS).map((path) => [path.slice('src/'.length, -'.ts'.length), path]),
    ),
    platform: 'node',
    external: inlining([]),
    output: { dir: 'dist', format: 'esm', chunkFileNames: 'chunks/[name].js', comments: { jsdoc: false } },
  },
  // The command is CommonJS, which Node.js starts faster than ES modules.
  cli: {
    input: 'src/cli/main.ts',
    checks: { ineffectiveDynamicImport: false },
    platform: 'node',
    external: inlining([...ES_MODULES_ONLY, ...SLOW_TO_LOAD]),
    plugins: [commonJsFolder(), licences()],
    output: { ...COMMONJS, dir: 'dist/cli' },
  },
  // For a `require` that cannot load ES modules, such as Jest's.
  commonjs: {
    input: ENTRY_POINTS,
    platform: 'node',
    external: inlining(ES_MODULES_ONLY),
    plugins: [declarations(), licences()],
    output: { ...COMMONJS, dir: 'dist/commonjs', entryFileNames: '[name].cjs', chunkFileNames: '[name]-[hash].cjs' },
  },
  // For bundlers. The platform `node` would bring in `import.meta.url`, which a CommonJS bundle lacks.
  bundler: {
    input: ENTRY_POINTS,
    platform: 'neutral',
    resolve: { conditionNames: ['node', 'require', 'default'], mainFields: ['main'] },
    external: inlining(REQUIRING_BUILT_INS),
    plugins: [builtInsWithoutRequire(), licences()],
    output: { dir: 'dist/bundler', cleanDir: true, format: 'esm', comments: { jsdoc: false } },
  },
};

await build(process.argv.slice(2).map((name) => BUILDS[name]));
