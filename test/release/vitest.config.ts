import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    root: fileURLToPath(new URL('../..', import.meta.url)),
    include: ['test/release/*.test.ts'],
    setupFiles: ['test/support/isolate.ts'],
    testTimeout: 180_000,
  },
});
