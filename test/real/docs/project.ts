import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fromRoot, scratchDirectory, sideProgram } from '../support/processes.js';

const MANUAL = readdirSync(fromRoot('docs'), { recursive: true, encoding: 'utf8' }).filter((name) =>
  name.endsWith('.md'),
);
const PAGES = ['README.md', ...MANUAL.map((name) => `docs/${name}`)];

/** The fenced blocks of one language in the README and the manual. */
export function blocksIn(language: string) {
  const fence = new RegExp(`^( *)\`\`\`${language}\\n(.*?)^\\1\`\`\`$`, 'gms');
  return PAGES.flatMap((page) =>
    [...readFileSync(fromRoot(page), 'utf8').matchAll(fence)].map(([, indent, text]) => ({
      page,
      text: text.replaceAll(new RegExp(`^${indent}`, 'gm'), ''),
    })),
  );
}

export function blockWith(language: string, page: string, fragment: string) {
  const found = blocksIn(language).filter((block) => block.page.endsWith(page) && block.text.includes(fragment));
  if (found.length !== 1) throw new Error(`${page} has ${found.length} blocks with ${fragment}`);
  return found[0].text;
}

export type Project = ReturnType<typeof makeProject>;

/** A user's folder with these files, this package installed, and a shell. */
export function makeProject(files: Record<string, string>, variables: Record<string, string> = {}, helm: 3 | 4 = 4) {
  const folder = scratchDirectory('project');
  const write = (name: string, text: string, mode?: number) => {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text, { mode });
  };
  for (const [name, text] of Object.entries(files)) write(name, text);
  const bin = join(folder, 'node_modules/.bin');
  write('node_modules/.bin/image-placement', `#!/bin/sh\nexec node '${fromRoot('dist/cli/main.js')}' "$@"\n`, 0o755);
  symlinkSync(fromRoot(''), join(folder, 'node_modules/image-placement'));
  // Debian's Docker client has no `stack config`.
  for (const name of ['docker', ...(helm === 3 ? ['helm'] : [])]) symlinkSync(sideProgram(name), join(bin, name));
  const env = { ...process.env, PATH: `${bin}:${process.env.PATH}`, HOME: scratchDirectory('home'), ...variables };

  const start = (script: string, more: object = {}) =>
    spawn('bash', ['-o', 'pipefail', '-c', script], { cwd: folder, env: { ...env, ...more }, timeout: 120_000 });

  /** Goes on after a command that fails, and counts those. */
  async function attempt(script: string, more?: object) {
    const child = start(`trap 'echo "<failed>" >&2' ERR\n${script}`, more);
    const output = { stdout: '', stderr: '' };
    child.stdin.end();
    child.stdout.on('data', (chunk) => (output.stdout += chunk));
    child.stderr.on('data', (chunk) => (output.stderr += chunk));
    await once(child, 'close');
    return { ...output, failures: output.stderr.split('<failed>').length - 1 };
  }

  return {
    write,
    read: (name: string) => readFileSync(join(folder, name), 'utf8'),
    folder,
    start,
    attempt,
    async run(script: string, more?: object) {
      const result = await attempt(script, more);
      if (result.failures > 0) throw new Error(`This failed:\n${script}\n${result.stderr}`);
      return result;
    },
  };
}
