import { invalidOption } from '../errors.js';
import { parsePlatformPattern } from '../image/platform.js';
import { writeTar } from '../sources/archive/tar/write.js';
import { quote } from '../util/text.js';

export const PROGRAM_PATH = '/app';

const HEADER_BYTES = 64;
const EXECUTABLE_TYPE = 2;

/** The `e_machine` of each architecture, and whether its programs are 64-bit and little-endian. */
const HEADERS = new Map<string, [machine: number, is64: boolean, isLittle: boolean]>([
  ['386', [3, false, true]],
  ['amd64', [62, true, true]],
  ['arm', [40, false, true]],
  ['arm64', [183, true, true]],
  ['loong64', [258, true, true]],
  ['mips64le', [8, true, true]],
  ['ppc64le', [21, true, true]],
  ['riscv64', [243, true, true]],
  ['s390x', [22, true, false]],
]);

/** A layer whose one file has the ELF header of a static program for this CPU, and no code. */
export function programLayer(cpu: string): Uint8Array {
  const [machine, is64, isLittle] = HEADERS.get(parsePlatformPattern(cpu).architecture ?? '') ?? [];
  if (!machine)
    throw invalidOption(`A test image has no program for ${quote(cpu)}. Use ${[...HEADERS.keys()].join(', ')}.`);
  const header = new DataView(new ArrayBuffer(HEADER_BYTES));
  const bytes = new Uint8Array(header.buffer);
  bytes.set([0x7f, ...Buffer.from('ELF'), is64 ? 2 : 1, isLittle ? 1 : 2, 1]);
  header.setUint16(16, EXECUTABLE_TYPE, isLittle);
  header.setUint16(18, machine, isLittle);
  return writeTar([[PROGRAM_PATH.slice(1), bytes]], 0o755);
}
