import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';

// What each folder of src may import. The single files at the top of src are open to all, except the entry points.
const image = ['image', 'reference', 'platform'];
const placement = ['placement', ...image];
const layers = {
  reference: [],
  platform: [],
  image,
  credentials: ['reference'],
  http: [],
  registry: [...image, 'credentials', 'http'],
  offline: [...image, 'http'],
  placement,
  swarm: placement,
  kubernetes: placement,
  files: [...placement, 'swarm', 'kubernetes'],
  testing: image,
};
const pureLayers = ['reference', 'platform', 'image', 'placement', 'swarm', 'kubernetes', 'files'];
const leaves = ['errors', 'text', 'data', 'abort', 'atomic-write'];

function importRules(layer, allowed) {
  const forbidden = [...Object.keys(layers), 'cli'].filter((other) => other !== layer && !allowed.includes(other));
  const patterns = [
    { regex: `^(\\.\\./)+(${forbidden.join('|')})/`, message: `${layer}/ may import only: ${allowed.join(', ')}.` },
    { regex: '^(\\.\\./)+(index|place[\\w-]*)\\.js$', message: 'Entry points import the layers, not the reverse.' },
  ];
  if (pureLayers.includes(layer)) {
    patterns.push({
      regex: '^(node:(?!crypto$|util$|net$)|undici)|/atomic-write\\.js$',
      message: `${layer}/ does no I/O.`,
    });
    patterns.push({ regex: '^node:net$', allowImportNames: ['BlockList', 'isIP'], message: `${layer}/ does no I/O.` });
  }
  return { files: [`src/${layer}/**`], rules: { 'no-restricted-imports': ['error', { patterns }] } };
}

export default defineConfig(
  { ignores: ['dist', 'build', 'coverage', '.lab', '**/node_modules'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ['**/*.{ts,mts,cts}'], extends: [tseslint.configs.recommended] },
  { files: ['test/**'], rules: { '@typescript-eslint/no-explicit-any': 'off' } },
  {
    files: ['src/**/*.ts'],
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      'max-lines': ['error', 350],
      'no-console': 'error',
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      '@typescript-eslint/no-confusing-void-expression': ['error', { ignoreArrowShorthand: true }],
    },
  },
  Object.entries(layers).map(([layer, allowed]) => importRules(layer, allowed)),
  {
    files: leaves.map((leaf) => `src/${leaf}.ts`),
    rules: {
      'no-restricted-imports': ['error', { patterns: [{ regex: '^\\.', message: 'A leaf imports nothing.' }] }],
    },
  },
);
