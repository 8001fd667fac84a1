import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

// Apart from `npm test`, since it starts a process for each program. It needs a fresh build in dist/.
export default defineConfig({
  test: {
    root: fileURLToPath(new URL('../../..', import.meta.url)),
    include: ['test/promises/manual/*.test.ts'],
    setupFiles: ['test/support/isolate.ts'],
    testTimeout: 30_000,
    maxConcurrency: 2,
  },
});
