import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

if (process.env.IMAGE_PLACEMENT_LAB !== '1') {
  throw new Error('These tests start engines and must have a network namespace of their own. Use: npm run test:real');
}

const fromRoot = (path: string): string => fileURLToPath(new URL(`../../${path}`, import.meta.url));

export default defineConfig({
  root: fromRoot(''),
  resolve: {
    alias: [
      { find: /^image-placement$/, replacement: fromRoot('dist/index.js') },
      { find: /^image-placement\/testing$/, replacement: fromRoot('dist/testing/index.js') },
    ],
  },
  test: {
    include: ['test/real/**/*.test.ts'],
    // Node loads the built package itself, as it does for users.
    server: { deps: { external: [/\/dist\//] } },
    fileParallelism: false,
    testTimeout: 180_000,
    hookTimeout: 300_000,
  },
});
