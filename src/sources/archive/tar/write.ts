import { Header } from 'tar/header';
import { Pax } from 'tar/pax';
import { BLOCK, padding } from './read.js';

/** Writes members in the order given, with no owner and no time. A path that ends in `/` is a folder. */
export function writeTar(members: Iterable<readonly [path: string, content: Uint8Array]>, fileMode = 0o644): Buffer {
  const parts: Uint8Array[] = [];
  const mtime = new Date(0);
  for (const [path, content] of members) {
    const kind = path.endsWith('/')
      ? ({ type: 'Directory', mode: 0o755 } as const)
      : ({ type: 'File', mode: fileMode } as const);
    const block = Buffer.alloc(BLOCK);
    const needsPax = new Header({ path, size: content.length, uid: 0, gid: 0, mtime, ...kind }).encode(block);
    if (needsPax) parts.push(new Pax({ path, mtime }).encode());
    parts.push(block, content, Buffer.alloc(padding(content.length)));
  }
  return Buffer.concat([...parts, Buffer.alloc(2 * BLOCK)]);
}
