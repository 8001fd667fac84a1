import type { MemoryBudget } from './memory.js';
import { NO_ROW, type NodeTable, type StoredNode } from './node-table.js';
import type { Collection, Entry } from './tree.js';

// What V8 needs for each, as measured, with room for a list or table to grow.
const BYTES = { item: 20, field: 72, string: 32, collection: 64 };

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
    return this.table.entries(this.#last, this.#value, most);
  }

  /** `key` is not read in a list. The value of a merge key is left for `close` to merge. */
  add(node: StoredNode, start: number, lead: number, key = '', isMerge = false): void {
    const { table } = this;
    const container = this.#value;
    const isList = Array.isArray(container);
    this.budget.spend((isList ? BYTES.item : BYTES.field) + (typeof node.value === 'string' ? BYTES.string : 0), start);
    table.link(node.row, this.#last, start, lead);
    this.#last = node.row;
    this.#count += 1;
    this.start ??= start;
    if (isList) container.push(node.value);
    else {
      table.setKey(node, key, isMerge);
      if (!isMerge) this.#setField(container, key, node.value);
    }
    this.#standsAlone &&= table.standsAlone(node.row);
  }

  /** `merged` has the fields that merge keys bring in. */
  close(start: number, end: number, flow: boolean, merged?: ReadonlyMap<string, unknown>): StoredNode {
    this.budget.spend(BYTES.collection, start);
    const { kind } = this;
    const shape = { kind, start, end, flow, standsAlone: this.#standsAlone, last: this.#last, count: this.#count };
    const row = this.table.addCollection(shape);
    const own = this.#value;
    // A copy of a list has no spare room, of which a short one would have a lot.
    if (Array.isArray(own)) return { row, value: own.length < 100 ? own.slice() : own };
    return { row, value: merged?.size ? Object.fromEntries([...merged, ...Object.entries(own)]) : own };
  }

  #setField(fields: Record<string, unknown>, key: string, value: unknown): void {
    if (!(key in fields)) {
      fields[key] = value;
      return;
    }
    if (Object.hasOwn(fields, key)) this.repeatedKey ??= this.entries(1)[0];
    // Assigning to `__proto__` would change the object's prototype.
    Object.defineProperty(fields, key, { value, writable: true, enumerable: true, configurable: true });
  }
}
