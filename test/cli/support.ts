import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer, type AddressInfo, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';

export const MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

// Node.js cannot open a pseudo-terminal, so the streams are made to say that they are one.
const AS_TERMINAL = `data:text/javascript,${encodeURIComponent(`
  import { WriteStream } from 'node:tty';
  process.stdin.isTTY = true;
  for (const stream of [process.stdout, process.stderr])
    Object.assign(stream, { isTTY: true, hasColors: WriteStream.prototype.hasColors });
`)}`;

interface RunOptions {
  /** `null` leaves standard input open. */
  input?: string | Uint8Array | null;
  env?: Record<string, string>;
  terminal?: boolean;
  cwd?: string;
}

export function start(args: string[], { input = '', env, terminal, cwd }: RunOptions = {}) {
  const { HOME, USERPROFILE, SystemRoot, NODE_V8_COVERAGE } = process.env;
  const child = spawn(process.execPath, [...(terminal ? ['--import', AS_TERMINAL] : []), MAIN, ...args], {
    cwd,
    env: { HOME, USERPROFILE, SystemRoot, NODE_V8_COVERAGE, TERM: 'xterm-256color', ...env },
  });
  child.stdin.on('error', () => {});
  if (input !== null) child.stdin.end(input);
  const output = { stdout: '', stderr: '' };
  child.stdout.setEncoding('utf8').on('data', (text) => (output.stdout += text));
  child.stderr.setEncoding('utf8').on('data', (text) => (output.stderr += text));
  return { child, result: once(child, 'close').then(([code]) => ({ code, ...output })) };
}

export const run = (args: string[], options?: RunOptions) => start(args, options).result;

/** A path in a folder that goes when the test ends. */
export function scratch(name: string, content?: string | Uint8Array): string {
  const folder = mkdtempSync(join(tmpdir(), 'image-placement-cli-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  if (content !== undefined) writeFileSync(join(folder, name), content);
  return join(folder, name);
}

/** A folder with these files, by their paths in it. */
export function folderOf(files: Record<string, string | Uint8Array>): string {
  const folder = dirname(scratch('none'));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

/** A server that accepts connections and never answers. */
export async function silentServer() {
  const sockets: Socket[] = [];
  const server = createServer((socket) => sockets.push(socket.on('error', () => {})));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return { host: `127.0.0.1:${(server.address() as AddressInfo).port}`, connected: once(server, 'connection') };
}

export const stack = (image: string) => `services:\n  web:\n    image: ${image}\n`;
