import { existsSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { build } from 'rolldown';
import type { TestProject } from 'vitest/node';

const path = (name: string) => fileURLToPath(new URL(`../../${name}`, import.meta.url));

/**
 * Joins the built command and its dependencies into a few files, once before the tests. They start it hundreds of times,
 * and more than half of a start would be spent on finding and loading modules.
 */
export default async function bundleCommand(project: TestProject) {
  const input = path('dist/cli/main.js');
  // Tests that start no process need no build.
  if (!existsSync(input)) return;
  mkdirSync(path('build'), { recursive: true });
  // The folder is as deep as dist/cli, so that the command finds package.json.
  const dir = mkdtempSync(path('build/cli-'));
  await build({ input, platform: 'node', logLevel: 'silent', output: { dir, comments: false } });
  project.provide('bundledCommand', `${dir}/main.js`);
  return () => rmSync(dir, { recursive: true, force: true });
}

declare module 'vitest' {
  interface ProvidedContext {
    bundledCommand?: string;
  }
}
