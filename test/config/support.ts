import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { RegistryClient } from 'image-placement';
import { scratch } from '../cli/support.js';

export const DIGEST = `sha256:${'a'.repeat(64)}`;

/** Writes files into a new folder, and gives the function that turns a name in it into a path. */
export function folderWith(files: Record<string, string | Uint8Array>) {
  const root = scratch('config');
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), content);
  }
  return (name = '') => join(root, name);
}

/** The URLs that a look-up asks for, in order, when no host has the image. Nothing is sent. */
export async function urlsFor(registryConfig: string | string[], image: string, options: object = {}) {
  const urls: string[] = [];
  async function request({ origin, path }: { origin: string; path: string }) {
    urls.push(origin + path.replace(DIGEST, 'DIGEST'));
    return { statusCode: 404, headers: {}, body: (async function* () {})() };
  }
  const client = new RegistryClient({ registryConfig, credentials: [], dispatcher: { request }, ...options });
  await client.resolve(image).catch((error) => {
    if (error.code !== 'NOT_FOUND' && error.code !== 'DENIED') throw error;
  });
  return urls;
}
