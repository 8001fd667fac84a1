import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import ts from 'typescript';
import { stringify } from 'yaml';
import { certificates } from '../../support/tls.js';

// Runs what a manual shows against the build in a folder, `root`: a release when it is stored, and later the working tree.

/** What a release's manual and examples show, and what came of running them with that release. */
export interface Manual {
  /** For each entry point, the names that it exports. */
  exports: Record<string, { values: string[]; types: string[] }>;
  /** For each command, its flags. `<>` marks one that needs a value. */
  flags: Record<string, string[]>;
  /** All are type-checked but the JavaScript ones. Those with `prints` are also run. */
  programs: { from: string; language: 'js' | 'ts'; code: string; prints?: string }[];
  commands: (CommandLine & { from: string; outcome: Outcome })[];
}

export interface CommandLine {
  /** The arguments, which hold no spaces. */
  line: string;
  /** The file `config.yaml`, or the `functionConfig` that Kustomize passes. */
  config?: string;
}

/** Coarse on purpose: a later release may word its output and its rules in another way. */
export interface Outcome {
  code: number | null;
  printsPlatform: boolean;
  writes: string[];
}

export const mainOf = (root: string) => join(root, 'dist/cli/main.js');

/** No login or proxy of the developer's may reach a program. */
const environment = (home: string) => ({ HOME: home, USERPROFILE: home, SystemRoot: process.env.SystemRoot });

async function inScratchFolder<T>(work: (folder: string) => Promise<T>): Promise<T> {
  const folder = mkdtempSync(join(tmpdir(), 'image-placement-manual-'));
  try {
    return await work(folder);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** Inside `root`, the name `image-placement` means that build. */
export const runNode = (root: string, args: string[]) =>
  inScratchFolder(async (home) => {
    const options = { cwd: root, env: environment(home), timeout: 25_000 };
    return (await promisify(execFile)(process.execPath, args, options)).stdout;
  });

/** What the program prints, without ports, digests and the wording around a code, none of which is promised. */
export async function runProgram(root: string, code: string): Promise<string> {
  const script = ts.transpile(code, { target: ts.ScriptTarget.ES2023, module: ts.ModuleKind.ESNext });
  return (await runNode(root, ['--input-type=module', '--eval', script]))
    .replace(/127\.0\.0\.1:\d+/g, 'HOST')
    .replace(/sha256:\w+/g, 'sha256:DIGEST')
    .replace(/^([^"\n]*\b[A-Z]+_[A-Z_]+):? .*/gm, '$1')
    .replace(/^.* (\[[A-Z_]+\])$/gm, '$1');
}

export async function flagsOf(root: string, command: string): Promise<string[]> {
  const help = await runNode(root, [mainOf(root), command, '--help']);
  return [...help.matchAll(/^ {2}((?:-\w, )?--[\w-]+)( <)?/gm)].map(([, flag, value]) => (value ? `${flag} <>` : flag));
}

/** The files that the manual's command lines name. Their image is on a registry that this starts on loopback. */
export async function startProject(root: string) {
  const load = (path: string) => import(pathToFileURL(join(root, 'dist', path)).href);
  const [{ saveBundle }, { startTestRegistry }] = await Promise.all([load('index.js'), load('testing/index.js')]);
  const registry = await startTestRegistry({ images: { 'team/web:1': ['linux/amd64'] } });
  const image = `${registry.host}/team/web:1`;

  const bundle = await inScratchFolder(async (folder) => {
    await saveBundle([image], join(folder, 'bundle.tar'));
    return readFileSync(join(folder, 'bundle.tar'));
  });
  const { ca, server } = await certificates();
  const stack = `services:\n  web:\n    image: ${image}\n`;
  const deployment = {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { name: 'web' },
    spec: { template: { spec: { containers: [{ name: 'web', image }] } } },
  };
  const node = {
    apiVersion: 'v1',
    kind: 'Node',
    metadata: { name: 'intel', labels: { 'kubernetes.io/os': 'linux', 'kubernetes.io/arch': 'amd64' } },
    status: { conditions: [{ type: 'Ready', status: 'True' }] },
  };
  const each = (names: string[], content: string | Buffer) => Object.fromEntries(names.map((name) => [name, content]));
  const files = {
    ...each(['stack.yml', 'deploy/stack.yml'], stack),
    ...each(['manifests.yaml', 'deployment.yml', 'live.yaml'], stringify(deployment)),
    ...each(['images-amd64.tar', 'images-386.tar', 'images-arm64.tar'], bundle),
    'live.json': JSON.stringify([{ Spec: { Name: 'shop_web', TaskTemplate: { ContainerSpec: { Image: image } } } }]),
    'registries.yaml': 'mirrors: {}\n',
    'secrets/pull-secret.yaml': JSON.stringify({ auths: { [registry.host]: { username: 'ci', password: 'test' } } }),
    'certs/site-ca.pem': ca,
    'tls.crt': server.cert,
    'tls.key': server.key,
  };

  /** What the program on the left of the pipe would print. */
  function inputFor(command: string, config?: string): string {
    if (command === 'audit') return JSON.stringify({ kind: 'List', items: [node, deployment] });
    if (command !== 'kustomize') return stringify(deployment);
    const list = stringify({ apiVersion: 'config.kubernetes.io/v1', kind: 'ResourceList', items: [deployment] });
    return `${list}functionConfig:\n${config!.replace(/^(?=.)/gm, '  ')}`;
  }

  const run = ({ line, config }: CommandLine) =>
    inScratchFolder(async (cwd): Promise<Outcome> => {
      const args = line
        .replace('registry.example/', `${registry.host}/`)
        .replace(/ \/\S*\//, ' ')
        .split(' ');
      if (args[0] === 'webhook') args.push('--listen=127.0.0.1:0');
      const given = { ...files, 'config.yaml': config ?? '', 'bundle.tar': args[0] === 'save' ? '' : bundle };
      for (const [name, content] of Object.entries(given)) {
        mkdirSync(dirname(join(cwd, name)), { recursive: true });
        writeFileSync(join(cwd, name), content);
      }

      const child = spawn(process.execPath, [mainOf(root), ...args], { cwd, env: environment(cwd), timeout: 25_000 });
      child.stdin.on('error', () => {}).end(inputFor(args[0], config));
      child.stderr.resume();
      let stdout = '';
      child.stdout.setEncoding('utf8').on('data', (text) => (stdout += text));
      // The webhook's first line says that it is listening.
      if (args[0] === 'webhook') child.stdout.once('data', () => child.kill('SIGTERM'));
      const [code] = await once(child, 'close');

      const isWritten = (name: string) =>
        !(name in given) || !readFileSync(join(cwd, name)).equals(Buffer.from(given[name as keyof typeof given]));
      const names = readdirSync(cwd, { recursive: true, encoding: 'utf8' }).map((name) => name.replaceAll('\\', '/'));
      const writes = names.filter((name) => /^[^.]+\.\w+$/.test(name) && isWritten(name)).sort();
      return { code, printsPlatform: /amd64|x86_64/.test(stdout.replace(config ?? '', '')), writes };
    });

  return { run, close: () => registry.close() };
}
