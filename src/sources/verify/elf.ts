// The ELF header and program headers: https://refspecs.linuxfoundation.org/elf/gabi4+/ch4.eheader.html

const MAGIC = 0x7f454c46;
const MACHINE_END = 20;
const PT_INTERP = 3;

type ByByteOrder = readonly [little: string, big: string];

/** The architecture for each `e_machine`, by word size (32 or 64 bits) and then by byte order. */
const ELF_MACHINES = new Map<number, readonly [ByByteOrder | undefined, ByByteOrder | undefined]>([
  [3, [['386', ''], undefined]],
  [
    8,
    [
      ['mipsle', 'mips'],
      ['mips64le', 'mips64'],
    ],
  ],
  [20, [['', 'ppc'], undefined]],
  [21, [undefined, ['ppc64le', 'ppc64']]],
  [
    22,
    [
      ['', 's390'],
      ['', 's390x'],
    ],
  ],
  [40, [['arm', 'armbe'], undefined]],
  [43, [undefined, ['', 'sparc64']]],
  [
    62,
    [
      ['amd64p32', ''],
      ['amd64', ''],
    ],
  ],
  [183, [undefined, ['arm64', 'arm64be']]],
  [
    243,
    [
      ['riscv', ''],
      ['riscv64', ''],
    ],
  ],
  [258, [undefined, ['loong64', '']]],
]);

/** The architectures that an ELF header can show. */
export const ELF_ARCHITECTURES: ReadonlySet<string | undefined> = new Set([...ELF_MACHINES.values()].flat(2));

/** The CPU that a file's first bytes name; `undefined` if it is no ELF file, or is for a CPU that we do not know. */
export function elfArchitecture(head: Buffer): string | undefined {
  if (head.length < MACHINE_END || head.readUInt32BE() !== MAGIC) return undefined;
  const [wordSize, order] = [head.readUInt8(4), head.readUInt8(5)];
  const machine = order === 1 ? head.readUInt16LE(18) : head.readUInt16BE(18);
  const architecture = ELF_MACHINES.get(machine)?.[wordSize - 1]?.[order - 1];
  return architecture === '' ? undefined : architecture;
}

/** Where in an ELF file the path of its loader is: `'none'` in a static program, `undefined` if `head` does not show. */
export function loaderLocation(head: Buffer): { offset: number; length: number } | 'none' | undefined {
  const [is64, isLittle] = [head[4] === 2, head[5] === 1];
  // A field beyond `head` reads as NaN, which fails every comparison below.
  const field = (at: number, bytes: number): number => {
    if (!(at + bytes <= head.length)) return NaN;
    if (bytes === 8) return Number(isLittle ? head.readBigUInt64LE(at) : head.readBigUInt64BE(at));
    return isLittle ? head.readUIntLE(at, bytes) : head.readUIntBE(at, bytes);
  };
  const word = is64 ? 8 : 4;
  const [table, entryBytes, entries] = [field(24 + word, word), field(30 + 3 * word, 2), field(32 + 3 * word, 2)];
  if (!(table + entries * entryBytes <= head.length) || (entries > 0 && entryBytes < 5 * word)) return undefined;
  for (let at = table; at < table + entries * entryBytes; at += entryBytes) {
    if (field(at, 4) === PT_INTERP) return { offset: field(at + word, word), length: field(at + 4 * word, word) };
  }
  return 'none';
}
