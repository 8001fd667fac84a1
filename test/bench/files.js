import { readFileSync } from 'node:fs';
import { Header } from 'tar/header';

export function tarHeader(path, size, mode = 0o644) {
  const block = Buffer.alloc(512);
  new Header({ path, size, type: 'File', mode }).encode(block);
  return block;
}

/** From files and sockets. The kernel counts it, so it includes the modules that load on first use. Linux only. */
export function bytesRead() {
  return Number(/rchar: (\d+)/.exec(readFileSync('/proc/self/io', 'utf8'))[1]);
}
