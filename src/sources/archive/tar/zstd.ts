import { Decompress } from 'fzstd';
import { ArchiveFault, type ByteSource, overLimit, readExactly } from './bytes.js';

// The format is RFC 8878. Node.js 20 has no zstd, and later releases stop after the first frame, so fzstd decodes it.
// We split the stream into blocks ourselves, since fzstd limits neither its memory nor its output.

const FRAME_MAGIC = 0xfd2fb528;
const SKIPPABLE_MAGIC = 0x184d2a50;
const MAX_BLOCK_BYTES = 128 * 1024;
/** The longest back-reference that fzstd supports. `zstd` stays within it up to level 20. */
const MAX_WINDOW_BYTES = 32 * 1024 * 1024;
const BLOCK_HEADER_BYTES = 3;
const CHECKSUM_BYTES = 4;
const RUN_LENGTH_BLOCK = 1;

export function isZstd(start: Buffer): boolean {
  return start.length >= 4 && (start.readUInt32LE() === FRAME_MAGIC || isSkippable(start));
}

/** Unpacks a zstd stream of any number of frames, one block at a time. */
export async function* unzstd(bytes: ByteSource): AsyncGenerator<Buffer> {
  for (let position = 0; (await bytes.read(position, 1)).length > 0;) {
    const start = await readExactly(bytes, position, 8);
    if (isSkippable(start)) position += start.length + start.readUInt32LE(4);
    else if (isZstd(start)) position = yield* unpackFrame(bytes, position, start.readUInt8(4));
    else throw damaged();
  }
}

function isSkippable(start: Buffer): boolean {
  return (start.readUInt32LE() & ~0xf) === SKIPPABLE_MAGIC;
}

/** Returns the position after the frame. */
async function* unpackFrame(bytes: ByteSource, start: number, flags: number): AsyncGenerator<Buffer, number> {
  const isOneSegment = (flags >> 5) & 1;
  const sizeBytes = flags >> 6 ? 1 << (flags >> 6) : isOneSegment;
  const dictionaryBytes = (1 << (flags & 3)) >> 1;
  let header = await readExactly(bytes, start, 6 - isOneSegment + dictionaryBytes + sizeBytes);
  const window = isOneSegment ? contentSize(header.subarray(-sizeBytes)) : windowSize(header.readUInt8(5));
  if (window > MAX_WINDOW_BYTES) throw overLimit('its zstd window', MAX_WINDOW_BYTES);

  const output: Uint8Array[] = [];
  const decoder = new Decompress((block) => output.push(block));
  let position = start + header.length;
  for (let isLast = false; !isLast; header = Buffer.alloc(0)) {
    const fields = (await readExactly(bytes, position, BLOCK_HEADER_BYTES)).readUIntLE(0, BLOCK_HEADER_BYTES);
    const [type, size] = [(fields >> 1) & 3, fields >> 3];
    if (size > MAX_BLOCK_BYTES) throw damaged();
    isLast = (fields & 1) === 1;
    const checksum = isLast && flags & 4 ? CHECKSUM_BYTES : 0;
    const block = await readExactly(
      bytes,
      position,
      BLOCK_HEADER_BYTES + (type === RUN_LENGTH_BLOCK ? 1 : size) + checksum,
    );
    position += block.length;
    try {
      decoder.push(Buffer.concat([header, block]), isLast);
    } catch {
      throw damaged();
    }
    // Yield even an empty result, so that the reader can check its time limit.
    yield Buffer.concat(output.splice(0));
  }
  return position;
}

function contentSize(field: Buffer): number {
  if (field.length === 8) return Number(field.readBigUInt64LE());
  return field.readUIntLE(0, field.length) + (field.length === 2 ? 256 : 0);
}

function windowSize(field: number): number {
  return 2 ** (10 + (field >> 3)) * (1 + (field & 7) / 8);
}

function damaged(): ArchiveFault {
  return new ArchiveFault('its zstd data is damaged. Copy or save it again');
}
