import { type FileHandle, open } from 'node:fs/promises';
import { posix } from 'node:path';
import { MAX_CONTENT_BYTES } from '../../image/content.js';
import type { Signal } from '../../util/abort.js';
import { pauser } from '../../util/pause.js';
import { quote } from '../../util/text.js';
import {
  fileChunks,
  leadsOutside,
  LISTINGS,
  MAX_LISTING_BYTES,
  type Members,
  type ReadMember,
  type StreamMember,
  VERDICTS_FILE,
} from './members.js';
import {
  ArchiveFault,
  type ByteSource,
  gunzip,
  isGzip,
  overLimit,
  readExactly,
  streamBytes,
  TRUNCATED,
} from './tar/bytes.js';
import { isFile, tarEntries, type TarEntry } from './tar/format.js';
import { isZstd, unzstd } from './tar/zstd.js';

/** The most that one archive may keep in memory: its table of members and, if it is compressed, its JSON. */
const MAX_KEPT_BYTES = 64 * 1024 * 1024;
const BYTES_PER_ENTRY = 128;
const READ_AHEAD_BYTES = 4096;
const CHUNK_BYTES = 256 * 1024;
const SNIFF_BYTES = 256;
const MAX_LINKS = 16;

interface Member extends TarEntry {
  content?: Buffer | undefined;
}

type Table = ReadonlyMap<string, Member>;

/** Gives the bytes of a compressed tar from its start. */
type Unpack = (signal: Signal | undefined) => AsyncGenerator<Buffer>;

/** Lists a tar, compressed or not, in one pass. No handle stays open: a later read opens the file again. */
export async function openTar(path: string, signal: Signal): Promise<Members> {
  const { table, unpack } = await withFile(path, async (file) => {
    const bytes = fileBytes(file);
    const unpack = unpackerFor(path, await bytes.read(0, 4));
    return { unpack, table: await (unpack ? scanCompressed(unpack, signal) : scan(bytes, signal)) };
  });
  const root = findRoot(table);

  const read: ReadMember = async (name, maxBytes) => {
    const member = follow(table, posix.join(root, name));
    if (!member) return undefined;
    if (member.size > maxBytes) throw overLimit(quote(name), maxBytes);
    if (!unpack) return withFile(path, (file) => readExactly(fileBytes(file, 0), member.position, member.size));
    if (!member.content) throw new ArchiveFault(`${quote(name)} is not JSON. Copy or save the archive again`);
    return member.content;
  };
  const stream: StreamMember = (name, reading) => {
    const member = follow(table, posix.join(root, name));
    return Promise.resolve(
      member && (unpack ? compressedChunks(unpack, member, reading) : fileChunks(path, member.position, member.size)),
    );
  };
  const has = (name: string): Promise<boolean> =>
    Promise.resolve().then(() => follow(table, posix.join(root, name)) !== undefined);
  return { path, read, stream, has };
}

function unpackerFor(path: string, start: Buffer): Unpack | undefined {
  if (isGzip(start)) return () => gunzip(fileChunks(path));
  return isZstd(start) ? (signal) => unzstdFile(path, signal) : undefined;
}

async function* unzstdFile(path: string, signal: Signal | undefined): AsyncGenerator<Buffer> {
  const stored = fileChunks(path);
  try {
    yield* unzstd(streamBytes(stored, pauser(signal)));
  } catch (error) {
    if (!(error instanceof ArchiveFault)) throw error;
    if (error.message === TRUNCATED) throw new ArchiveFault(`it is compressed with zstd, and ${TRUNCATED}`);
    throw error.code === 'TOO_LARGE'
      ? new ArchiveFault(`${error.message}. Unpack it with \`zstd -d --long=31\``, error.code)
      : error;
  } finally {
    await stored.return(undefined);
  }
}

async function withFile<T>(path: string, use: (file: FileHandle) => Promise<T>): Promise<T> {
  const file = await open(path);
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

async function scan(
  bytes: ByteSource,
  signal: Signal,
  keep?: (entry: TarEntry) => Promise<Buffer | undefined>,
): Promise<Table> {
  const table = new Map<string, Member>();
  let keptBytes = 0;
  for await (const entry of tarEntries(bytes)) {
    signal.throwIfAborted();
    const content = isFile(entry) ? await keep?.(entry) : undefined;
    keptBytes += BYTES_PER_ENTRY + entry.path.length + entry.linkPath.length + (content?.length ?? 0);
    if (keptBytes > MAX_KEPT_BYTES) throw overLimit('its metadata', MAX_KEPT_BYTES, '. Unpack it, and give the folder');
    // As when a tar is unpacked, the last member of a name wins.
    if (entry.type !== 'Directory') table.set(memberName(entry.path), { ...entry, content });
  }
  return table;
}

function memberName(path: string): string {
  return posix.normalize(path).replace(/^\//, '');
}

/** Finds the folder that holds the layout, since `tar cf images.tar layout` puts everything inside one. */
function findRoot(table: Table): string {
  if (LISTINGS.some((name) => table.has(name))) return '.';
  const listings = [...table.keys()].filter((name) => LISTINGS.includes(name.slice(name.indexOf('/') + 1)));
  const [root = '.', ...others] = new Set(listings.map((name) => posix.dirname(name)));
  return others.length === 0 && root !== '..' ? root : '.';
}

function follow(table: Table, start: string): Member | undefined {
  let name = start;
  for (let links = 0; links <= MAX_LINKS; links += 1) {
    if (name.startsWith('../')) throw leadsOutside(start);
    const member = table.get(name);
    if (!member || isFile(member)) return member;
    if (member.type === 'Link') name = memberName(member.linkPath);
    else if (member.type !== 'SymbolicLink') throw new ArchiveFault(`${quote(start)} is not a regular file`);
    else if (posix.isAbsolute(member.linkPath)) throw leadsOutside(start);
    else name = posix.join(posix.dirname(name), member.linkPath);
  }
  throw new ArchiveFault(`${quote(start)} is a loop of links`);
}

function fileBytes(file: FileHandle, readAhead = READ_AHEAD_BYTES): ByteSource {
  let start = 0;
  let held = Buffer.alloc(0);
  return {
    async read(position, length) {
      if (position + length > start + held.length) {
        const buffer = Buffer.allocUnsafe(Math.max(length, readAhead));
        let filled = 0;
        for (let more = true; more && filled < length;) {
          const { bytesRead } = await file.read(buffer, filled, buffer.length - filled, position + filled);
          filled += bytesRead;
          more = bytesRead > 0;
        }
        start = position;
        held = buffer.subarray(0, filled);
      }
      return held.subarray(position - start, position - start + length);
    },
  };
}

/**
 * Keeps every file that may be a manifest or a config, since the stream cannot seek and the list of images often comes
 * last.
 */
async function scanCompressed(unpack: Unpack, signal: Signal): Promise<Table> {
  const output = unpack(signal);
  try {
    const bytes = streamBytes(output, pauser(signal));
    const table = await scan(bytes, signal, (entry) => readIfJson(bytes, entry));
    // Reading to the end finds a file that is cut short, and checks gzip's checksum.
    await bytes.read(Infinity, 1);
    return table;
  } finally {
    await output.return(undefined);
  }
}

/** Unpacks the archive again from its start, up to the end of one member. */
async function* compressedChunks(
  unpack: Unpack,
  { position, size }: Member,
  signal: Signal | undefined,
): AsyncGenerator<Buffer> {
  const output = unpack(signal);
  try {
    const bytes = streamBytes(output, pauser(signal));
    for (let done = 0; done < size; done += CHUNK_BYTES) {
      yield await readExactly(bytes, position + done, Math.min(size - done, CHUNK_BYTES));
    }
  } finally {
    await output.return(undefined);
  }
}

async function readIfJson(bytes: ByteSource, { path, position, size }: TarEntry): Promise<Buffer | undefined> {
  if (size > ([...LISTINGS, VERDICTS_FILE].includes(posix.basename(path)) ? MAX_LISTING_BYTES : MAX_CONTENT_BYTES))
    return undefined;
  const start = (await bytes.read(position, Math.min(size, SNIFF_BYTES))).toString('latin1');
  const isJson = /^[\s\0\xef\xbb\xbf\xfe\xff]*[{[]/.test(start);
  // Attestations are JSON too, but are never needed, and one can take megabytes.
  if (!isJson || /"_type":\s*"https:\/\/in-toto\.io\//.test(start)) return undefined;
  // A copy, since a slice would keep its whole chunk alive.
  return Buffer.from(await readExactly(bytes, position, size));
}
