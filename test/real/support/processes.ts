import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

export const fromRoot = (path: string) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));

/** A program that is kept off the PATH, such as Helm 3. */
export const sideProgram = (name: string) => fromRoot(`.lab/side/bin/${name}`);

/** A new folder, which run.sh removes after the run. */
export const scratchDirectory = (name: string) => mkdtempSync(join(tmpdir(), `${name}-`));

interface RunOptions {
  input?: string;
  env?: Record<string, string>;
  cwd?: string;
}

/** Runs a program to its end and gives its standard output. Any exit code but 0 rejects, with its standard error. */
export function run(program: string, args: string[], { input, env, cwd }: RunOptions = {}) {
  return new Promise<string>((resolve, reject) => {
    const options = { env: { ...process.env, ...env }, cwd, timeout: 120_000, maxBuffer: 64 << 20 };
    const child = execFile(program, args, options, (error: Error | null, stdout) => {
      if (error) reject(error);
      else resolve(stdout);
    });
    // A program that exits without reading its input is judged by its exit code, not by the broken pipe.
    child.stdin?.on('error', () => undefined).end(input);
  });
}

/** dockerode's calls have no time limit of their own. */
export function within<T>(timeoutMs: number, what: string, work: T | Promise<T>): Promise<T> {
  let timer: NodeJS.Timeout;
  const late = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(new Error(`No answer while waiting for ${what}`)), timeoutMs);
  });
  return Promise.race([work, late]).finally(() => clearTimeout(timer));
}

/** Polls until `probe` gives a truthy value. An error counts as "not yet", and is reported at the deadline. */
export async function until<T>(what: string, probe: () => T | Promise<T>, timeoutMs = 120_000) {
  const deadline = Date.now() + timeoutMs;
  let cause: unknown;
  while (Date.now() < deadline) {
    try {
      const value = await within(deadline - Date.now(), what, probe());
      if (value) return value as Exclude<NonNullable<T>, false>;
    } catch (error) {
      cause = error;
    }
    await sleep(150);
  }
  throw new Error(`Gave up waiting for ${what}`, { cause });
}

export interface Daemon {
  /** Everything that it has printed. */
  output(): string;
  stop(): Promise<void>;
}

/** Starts a server and waits until `ready` succeeds. One that exits first fails at once, with its output. */
export async function startDaemon(
  program: string,
  args: string[],
  ready: () => Promise<unknown>,
  timeoutMs?: number,
): Promise<Daemon> {
  const child = spawn(program, args, { stdio: ['ignore', 'pipe', 'pipe'] });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk: Buffer) => (output += chunk.toString()));
  const exited = once(child, 'exit');
  const hasExited = () => child.exitCode !== null || child.signalCode !== null;
  const stop = async () => {
    child.kill('SIGKILL');
    await exited;
  };

  try {
    await until(`${program} to start`, async () => hasExited() || (await ready().then(() => true)), timeoutMs);
    if (hasExited()) throw new Error('It exited');
  } catch (cause) {
    await stop();
    throw new Error(`${program} did not start:\n${output.slice(-4000)}`, { cause });
  }
  return { output: () => output, stop };
}

let lastPort = 23_000;

/** Below the ephemeral range, so that no outgoing connection takes the port while its server is stopped. */
export async function freePort() {
  while (lastPort < 24_000) {
    const port = ++lastPort;
    const server = createServer().listen(port);
    try {
      await once(server, 'listening');
    } catch {
      continue;
    }
    await once(server.close(), 'close');
    return port;
  }
  throw new Error('No free port');
}
