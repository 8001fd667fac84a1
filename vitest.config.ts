import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

const source = (path: string): string => fileURLToPath(new URL(`src/${path}`, import.meta.url));

export default defineConfig({
  resolve: {
    alias: [
      { find: /^image-placement$/, replacement: source('index.ts') },
      { find: /^image-placement\/webhook$/, replacement: source('webhook/index.ts') },
      { find: /^image-placement\/testing$/, replacement: source('testing/index.ts') },
    ],
  },
  test: {
    include: ['test/**/*.test.ts'],
    exclude: ['test/real/**', 'test/compat/**', 'test/promises/manual/**', '**/node_modules/**'],
    setupFiles: ['test/support/isolate.ts'],
    // The library keeps no state outside its objects, so a worker loads it once for all of its files. A test that changes
    // the environment, a clock or a built-in module must put it back.
    isolate: false,
    testTimeout: 30_000,
    // Most tests wait on sockets and deadlines, so even a small machine has room for several files at once.
    maxWorkers: Math.max(availableParallelism(), 3),
    // The command's tests run it in a child process, which coverage cannot see.
    coverage: {
      include: ['src/**'],
      exclude: ['src/cli/**'],
      reporter: ['text', 'html'],
      thresholds: { branches: 91 },
    },
  },
});
