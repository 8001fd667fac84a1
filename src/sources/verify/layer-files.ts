import { posix } from 'node:path';
import { type ByteSource, readExactly } from '../archive/tar/bytes.js';
import { ArchiveFault } from '../archive/tar/fault.js';
import { isFile, tarEntries, type TarEntry } from '../archive/tar/read.js';
import { elfArchitecture, loaderPlace } from './elf.js';
import type { FileEntry, RegularFile } from './file-tree.js';

/** Enough for the program headers of any usual ELF file. */
const HEAD_BYTES = 4096;
/** Linux reads this much of a script's first line. */
const MAX_INTERPRETER_BYTES = 256;
const MAX_PATH_BYTES = 4096;
const EXECUTE_BITS = 0o111;

// Most files are one of these, and sharing the objects keeps a large layer's listing small.
const PLAIN: RegularFile = { type: 'file', executable: false };
const EXECUTABLE: RegularFile = { type: 'file', executable: true };
const SPECIAL: FileEntry = { type: 'special' };

export interface LayerFile {
  /** Absolute and normal. */
  path: string;
  entry: FileEntry | 'folder';
}

/** Lists an unpacked layer, and reads the start of each file. `architecture` is the one that the image is labelled with. */
export async function* layerFiles(bytes: ByteSource, architecture: string): AsyncGenerator<LayerFile> {
  for await (const member of tarEntries(bytes, { needsEnd: false })) {
    const { type } = member;
    // A name may be a slice of a large extended header, and would keep all of that in memory. So it is copied.
    const [path, linkPath] = [Buffer.from(member.path).toString(), Buffer.from(member.linkPath).toString()];
    // Linux refuses longer names, and following one would take long.
    if (Math.max(path.length, linkPath.length) > MAX_PATH_BYTES) throw new ArchiveFault('a name in it is too long');
    let entry: LayerFile['entry'] = type === 'Directory' ? 'folder' : SPECIAL;
    if (type === 'SymbolicLink') entry = { type: 'symlink', target: linkPath };
    else if (type === 'Link') entry = { type: 'hardlink', target: posix.resolve('/', linkPath) };
    else if (isFile(member)) entry = await readFileHead(bytes, member, architecture);
    yield { path: posix.resolve('/', path), entry };
  }
}

async function readFileHead(bytes: ByteSource, member: TarEntry, labelled: string): Promise<RegularFile> {
  const head = await readExactly(bytes, member.position, Math.min(member.size, HEAD_BYTES));
  const file = member.mode & EXECUTE_BITS ? EXECUTABLE : PLAIN;
  if (head.toString('latin1', 0, 2) === '#!') {
    const end = head.indexOf('\n');
    return {
      ...file,
      interpreter: head.toString('utf8', 2, Math.min(end < 0 ? Infinity : end, MAX_INTERPRETER_BYTES)),
    };
  }
  const architecture = elfArchitecture(head);
  if (architecture === undefined) return file;
  return {
    ...file,
    architecture,
    loader: architecture === labelled ? undefined : await readLoader(bytes, member, head),
  };
}

async function readLoader(bytes: ByteSource, { position, size }: TarEntry, head: Buffer): Promise<string | undefined> {
  const place = loaderPlace(head);
  if (place === undefined || place === 'none') return place && '';
  const { offset, length } = place;
  if (!(length <= MAX_PATH_BYTES && offset + length <= size)) return undefined;
  const text = await readExactly(bytes, position + offset, length);
  return /^[^\0]+/.exec(text.toString())?.[0];
}
