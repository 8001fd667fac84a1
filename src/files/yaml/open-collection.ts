import type { MemoryBudget } from './memory.js';
import { NO_ROW, type NodeTable, type StoredNode, type WrittenFields } from './node-table.js';
import type { Collection, Entry } from './tree.js';

// What V8 needs for each, as measured, with room for a list or table to grow.
const BYTES = { item: 16, field: 12, hashedField: 72, writtenField: 80, string: 32, collection: 56 };
// V8 turns an object with more fields into a hash table.
const MOST_FIXED_FIELDS = 16;

/** What a text holds. Keys do not count as strings. */
export interface ValueCounts {
  collections: number;
  commas: number;
  strings: number;
}

/** Never more than reading those values will spend. */
export function leastBytes({ collections, commas, strings }: ValueCounts): number {
  return collections * BYTES.collection + commas * BYTES.field + strings * BYTES.string;
}

/** A mapping or list that is being read. Its entries go into the table one by one, and its value grows with them. */
export class OpenCollection {
  /** The first entry that repeats a key. */
  repeatedKey: Entry | undefined;
  /** The offset of the first entry. */
  start: number | undefined;
  readonly #value: unknown[] | Record<string, unknown>;
  #last = NO_ROW;
  #count = 0;
  #standsAlone = true;
  #written: WrittenFields | undefined;

  constructor(
    readonly kind: Collection['kind'],
    private readonly table: NodeTable,
    private readonly budget: MemoryBudget,
  ) {
    this.#value = kind === 'list' ? [] : {};
  }

  /** The end of the last entry's value. */
  get end(): number | undefined {
    return this.#last === NO_ROW ? undefined : this.table.endOf(this.#last);
  }

  /** Only the last `most` of them, if that is given. */
  entries(most?: number): Entry[] {
    return this.table.entries(this.#last, this.#value, this.#written, most);
  }

  /** `key` is not read in a list. The value of a merge key is left for `close` to merge. */
  add(node: StoredNode, start: number, lead: number, key = '', isMerge = false): void {
    const { table } = this;
    const container = this.#value;
    const isList = Array.isArray(container);
    const bytes = isList ? BYTES.item : this.#count < MOST_FIXED_FIELDS ? BYTES.field : BYTES.hashedField;
    this.budget.spend(typeof node.value === 'string' ? bytes + BYTES.string : bytes, start);
    table.link(node.row, this.#last, start, lead, isMerge);
    this.#last = node.row;
    this.#count += 1;
    this.start ??= start;
    if (isList) container.push(node.value);
    else this.#addField(container, key, node.value, isMerge);
    this.#standsAlone &&= table.standsAlone(node.row);
  }

  /** `merged` has the fields that merge keys bring in. */
  close(start: number, end: number, flow: boolean, merged?: ReadonlyMap<string, unknown>): StoredNode {
    this.budget.spend(BYTES.collection, start);
    const row = this.table.addCollection({
      kind: this.kind,
      start,
      end,
      flow,
      standsAlone: this.#standsAlone,
      last: this.#last,
      count: this.#count,
      written: this.#written,
    });
    const own = this.#value;
    // A copy of a list has no spare room, of which a short one would have a lot.
    if (Array.isArray(own)) return { row, value: own.length < 100 ? own.slice() : own };
    return { row, value: merged?.size ? Object.fromEntries([...merged, ...Object.entries(own)]) : own };
  }

  #addField(fields: Record<string, unknown>, key: string, value: unknown, isMerge: boolean): void {
    // An object lists the keys that are whole numbers first, whatever their order in the text.
    const isUsual = !isMerge && !(key in fields) && !(key < ':' && key >= '0');
    if (isUsual && !this.#written) {
      fields[key] = value;
      return;
    }
    this.budget.spend(BYTES.writtenField, this.start ?? 0);
    this.#written ??= { keys: Object.keys(fields), values: Object.values(fields) };
    this.#written.keys.push(key);
    this.#written.values.push(value);
    if (isMerge) return;
    if (Object.hasOwn(fields, key)) this.repeatedKey ??= this.entries(1)[0];
    // Assigning to `__proto__` would change the object's prototype.
    Object.defineProperty(fields, key, { value, writable: true, enumerable: true, configurable: true });
  }
}
