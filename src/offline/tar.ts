import { Header } from 'tar/header';
import { Pax } from 'tar/pax';
import { ArchiveFault, TRUNCATED } from './archive-error.js';

const BLOCK = 512;
const MAX_EXTENSION_BYTES = 1024 * 1024;

/** The bytes of a tar. Positions never go backwards, so a stream can serve as well as a file. */
export interface ByteSource {
  /** Gives fewer bytes than asked for only at the end. */
  read(position: number, length: number): Promise<Buffer>;
}

export interface TarEntry {
  path: string;
  type: Header['type'];
  linkPath: string;
  /** Where the content starts. */
  position: number;
  size: number;
}

/** Reads the headers and nothing else. The caller may read an entry's content before it asks for the next. */
export async function* tarEntries(bytes: ByteSource): AsyncGenerator<TarEntry> {
  let next: { path?: string | undefined; linkpath?: string | undefined; size?: number | undefined } = {};
  for (let position = 0; ;) {
    const header = decodeHeader(await bytes.read(position, BLOCK), position);
    if (header.nullBlock) return;
    position += BLOCK;
    const { type } = header;
    let { size = 0 } = header;

    if (type === 'ExtendedHeader' || type === 'NextFileHasLongPath' || type === 'NextFileHasLongLinkpath') {
      if (size > MAX_EXTENSION_BYTES) throw damaged(position - BLOCK);
      const text = (await readExactly(bytes, position, size)).toString();
      if (type === 'ExtendedHeader') {
        const pax = Pax.parse(text);
        next = { path: pax.path ?? next.path, linkpath: pax.linkpath ?? next.linkpath, size: pax.size };
      } else {
        next[type === 'NextFileHasLongPath' ? 'path' : 'linkpath'] = text.split('\0', 1)[0];
      }
    } else if (type !== 'GlobalExtendedHeader') {
      const hasContent = type !== 'Directory' && type !== 'Link' && type !== 'SymbolicLink';
      size = hasContent ? (next.size ?? size) : 0;
      const [path, linkPath] = [next.path ?? header.path ?? '', next.linkpath ?? header.linkpath ?? ''];
      yield { path, type, linkPath, position, size };
      next = {};
    }
    position += size + padding(size);
    if (!Number.isSafeInteger(position + BLOCK)) throw new ArchiveFault(TRUNCATED);
  }
}

export async function readExactly(bytes: ByteSource, position: number, length: number): Promise<Buffer> {
  const content = await bytes.read(position, length);
  if (content.length < length) throw new ArchiveFault(TRUNCATED);
  return content;
}

function decodeHeader(block: Buffer, position: number): Header {
  let header: Header | undefined;
  try {
    header = new Header(block);
  } catch {
    // The block is too short, or a number in it is not valid. Both are reported below.
  }
  if (header && (header.cksumValid || header.nullBlock)) return header;
  if (position === 0) throw new ArchiveFault(describeForeign(block));
  // A tar ends with an empty block. Without one, members may be lost, and with them platforms.
  throw block.length < BLOCK ? new ArchiveFault(TRUNCATED) : damaged(position);
}

function damaged(position: number): ArchiveFault {
  return new ArchiveFault(`the tar header at byte ${position} is damaged. Copy or save it again`);
}

const COMPRESSIONS = { zstd: '28b52ffd', xz: 'fd377a585a00', bzip2: '425a68', zip: '504b0304', 'gzip twice': '1f8b' };

function describeForeign(start: Buffer): string {
  if (start.length === 0) return 'it is empty. Copy or save it again';
  const magic = start.toString('hex', 0, 6);
  const [compression] = Object.entries(COMPRESSIONS).find(([, prefix]) => magic.startsWith(prefix)) ?? [];
  if (compression) return `it is compressed with ${compression}. Unpack it first`;
  if (magic.startsWith('fffe')) {
    return 'it is UTF-16 text, which is what ">" in PowerShell makes of a tar. Use `docker save -o FILE`';
  }
  return 'it is not a tar file, or its start is damaged. Give a bundle, an OCI layout or the output of `docker save`';
}

function padding(size: number): number {
  return (BLOCK - (size % BLOCK)) % BLOCK;
}

/** Writes members in the order given, with no owner and no time. A path that ends in `/` is a folder. */
export function writeTar(members: Iterable<readonly [path: string, content: Uint8Array]>): Buffer {
  const parts: Uint8Array[] = [];
  const mtime = new Date(0);
  for (const [path, content] of members) {
    const kind = path.endsWith('/')
      ? ({ type: 'Directory', mode: 0o755 } as const)
      : ({ type: 'File', mode: 0o644 } as const);
    const block = Buffer.alloc(BLOCK);
    const needsPax = new Header({ path, size: content.length, uid: 0, gid: 0, mtime, ...kind }).encode(block);
    if (needsPax) parts.push(new Pax({ path, mtime }).encode());
    parts.push(block, content, Buffer.alloc(padding(content.length)));
  }
  return Buffer.concat([...parts, Buffer.alloc(2 * BLOCK)]);
}
