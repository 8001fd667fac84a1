import { createHash, type Hash } from 'node:crypto';
import { type PlacementError, systemCode } from '../../errors.js';
import { digestMismatch, type Layer } from '../../image/content.js';
import { algorithmOf } from '../../image/reference.js';
import type { Signal } from '../../util/abort.js';
import { type Pause, pauser } from '../../util/pause.js';
import { streamBytes } from '../archive/tar/bytes.js';
import { ArchiveFault } from '../archive/tar/fault.js';
import { gunzip, isGzip } from '../archive/tar/gzip.js';
import { isZstd, unzstd } from '../archive/tar/zstd.js';
import type { Budget } from './budget.js';
import { cannotCheck } from './content.js';
import { type LayerFile, layerFiles } from './layer-files.js';

export interface LayerScan {
  image: string;
  /** The one that the entry is labelled with. */
  architecture: string;
  budget: Budget;
  signal: Signal;
  /** Takes each file in turn. It returns true to stop reading. */
  visit: (file: LayerFile) => boolean;
}

/** A failure of the source, not of the layer. It goes back to the source, which may try again. */
class SourceFailure extends Error {}

/** Lists a layer as it arrives. Resolves to whether it was read to its end, and then it matches its digest. */
export async function scanLayer(chunks: AsyncIterable<Uint8Array>, layer: Layer, scan: LayerScan): Promise<boolean> {
  const { architecture, budget, visit } = scan;
  const pause = pauser(scan.signal);
  const hash = createHash(algorithmOf(layer.digest));
  const hashesTar = layer.path !== undefined;
  let length = 0;
  const failures: unknown[] = [];
  // gzip reads ahead, so an error may come while nobody is waiting for it. It is kept here to be thrown later.
  async function* storedChunks(): AsyncGenerator<Buffer> {
    try {
      for await (const chunk of fromSource(chunks)) {
        length += chunk.length;
        budget.read(chunk.length);
        if (!hashesTar) hash.update(chunk);
        yield chunk;
      }
    } catch (error) {
      failures.push(error);
      throw error;
    }
  }
  const stored = storedChunks();
  const tar = tap(unpack(stored, pause), (chunk) => {
    budget.unpacked(chunk.length);
    if (hashesTar) hash.update(chunk);
  });
  try {
    const bytes = streamBytes(tar, pause);
    for await (const file of layerFiles(bytes, architecture)) if (visit(file)) return false;
    await streamBytes(hashesTar ? tar : stored, pause).read(Infinity, 1);
    if (failures.length > 0) throw failures[0];
  } catch (error) {
    scan.signal.throwIfAborted();
    if (error instanceof SourceFailure) throw error.cause;
    throw isDamage(error) ? unreadable(layer, error) : error;
  } finally {
    // Not awaited: a read that is under way may wait for a silent source, and the source ends that itself.
    for (const stream of [tar, stored]) stream.return(undefined).catch(() => undefined);
  }
  checkDigest(layer, hash, length, scan.image);
  return true;
}

async function* fromSource(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer> {
  try {
    for await (const chunk of chunks) yield Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length);
  } catch (cause) {
    throw new SourceFailure('the source failed', { cause });
  }
}

async function* tap(chunks: AsyncIterable<Buffer>, observe: (chunk: Buffer) => void): AsyncGenerator<Buffer> {
  for await (const chunk of chunks) {
    observe(chunk);
    yield chunk;
  }
}

/** Tells the compression by the first bytes, as runtimes do, since media types are often wrong. It leaves `stored` open. */
async function* unpack(stored: AsyncIterator<Buffer>, pause: Pause): AsyncGenerator<Buffer> {
  let start: Buffer = Buffer.alloc(0);
  while (start.length < 4) {
    const next = await stored.next();
    if (next.done) break;
    start = Buffer.concat([start, next.value]);
  }
  async function* whole(): AsyncGenerator<Buffer> {
    yield start;
    for (let next = await stored.next(); !next.done; next = await stored.next()) yield next.value;
  }
  if (isGzip(start)) yield* gunzip(whole());
  else yield* isZstd(start) ? unzstd(streamBytes(whole(), pause)) : whole();
}

function isDamage(error: unknown): error is Error {
  return error instanceof ArchiveFault || (systemCode(error)?.startsWith('Z_') ?? false);
}

function unreadable({ digest }: Layer, error: Error): PlacementError {
  // The rest of an archive's message is advice about files.
  const [problem] = error instanceof ArchiveFault ? error.message.split('. ') : ['its gzip data is damaged'];
  return cannotCheck(`its layer ${digest} cannot be read, as ${problem ?? ''}`);
}

function checkDigest({ digest, size = 0 }: Layer, hash: Hash, length: number, image: string): void {
  const actual = `${algorithmOf(digest)}:${hash.digest('hex')}`;
  if (actual === digest) return;
  // A proxy can end a reply cleanly halfway, which says nothing about the image.
  if (length < size) throw cannotCheck(`its layer ${digest} was cut short`);
  throw digestMismatch('layer', digest, actual, image);
}
