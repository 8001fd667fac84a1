import { createReadStream } from 'node:fs';
import { addAbortSignal } from 'node:stream';
import { systemCode } from '../errors.js';
import type { DeploymentFile } from '../files/deployment-file.js';
import type { KubernetesOptions } from '../schedulers/kubernetes/settings.js';
import { printable } from '../text.js';
import { checkFileSize } from '../yaml/size.js';
import { CommandError } from './terminal.js';

const REASONS: Readonly<Record<string, string>> = {
  ENOENT: 'there is no such file',
  EISDIR: 'it is a folder, not a file',
  EACCES: 'permission is denied',
  ENOSPC: 'the disk is full',
  EROFS: 'the file system is read-only',
};

export interface Input {
  bytes: Buffer;
  /** For messages. */
  filename: string;
}

/** Reads a file, or standard input for `-`, and stops at the size limit however much more there is. */
export async function readInput(path: string, signal: AbortSignal, maxMiB?: number): Promise<Input> {
  if (path === '-' && process.stdin.isTTY) {
    throw new CommandError('Standard input is a terminal. Pipe a file in, or give its path in place of -.', 2);
  }
  const filename = path === '-' ? '<stdin>' : printable(path, 1000);
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of addAbortSignal(signal, path === '-' ? process.stdin : createReadStream(path))) {
      size += (chunk as Buffer).length;
      checkFileSize(size, filename, maxMiB);
      chunks.push(chunk as Buffer);
    }
  } catch (error) {
    throw systemCode(error) === 'TOO_LARGE' ? error : fileError('read', filename, error);
  }
  return { bytes: Buffer.concat(chunks), filename };
}

/** Reads and parses a file that is not itself to be placed. */
export async function readDeploymentFile(
  path: string,
  signal: AbortSignal,
  options: KubernetesOptions = {},
): Promise<{ file: DeploymentFile; filename: string }> {
  const { bytes, filename } = await readInput(path, signal);
  const { DeploymentFile } = await import('../files/deployment-file.js');
  return { file: await DeploymentFile.read(bytes, { ...options, filename, env: process.env, signal }), filename };
}

export function fileError(verb: 'read' | 'write', filename: string, error: unknown): CommandError {
  const reason = REASONS[systemCode(error) ?? ''] ?? (error as Error).message;
  return new CommandError(`Cannot ${verb} ${filename}: ${reason}.`);
}
