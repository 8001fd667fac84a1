import { cached, type Fields } from '../../util/data.js';
import { type Collection, type Document, type Entry, mergeSources, resolved, type YamlNode } from './tree.js';

// An object for each node would take several times the memory of the values themselves. So the offsets are kept as rows
// of integers, and a node's object is made only when someone asks for it.

/** The columns of a row. `ENTRY_START`, `LEAD` and `PREVIOUS` describe the entry that holds the node. */
const [START, END, FLAGS, LAST, ENTRY_START, LEAD, PREVIOUS] = [0, 1, 2, 3, 4, 5, 6];
const COLUMNS = 7;
const ROWS_PER_PAGE = 256;
const [MAP, LIST, FLOW, SHARES, LONG, MERGE, HAS_PROPERTIES] = [1, 2, 4, 8, 16, 32, 64];

export const NO_ROW = -1;
/** A collection with more entries keeps its object, so that finding each of its items takes constant time. */
const LONG_ENTRIES = 32;

/** A node in the table, and what it means. */
export interface StoredNode {
  row: number;
  value: unknown;
}

/** The keys and values of a mapping's entries, in the order of the text. */
export interface WrittenFields {
  keys: string[];
  values: unknown[];
}

export interface CollectionShape {
  kind: Collection['kind'];
  start: number;
  end: number;
  flow: boolean;
  standsAlone: boolean;
  /** The row of the last entry's node. */
  last: number;
  count: number;
  /** Needed if the mapping's value does not show them, as with a repeated key. */
  written: WrittenFields | undefined;
}

export interface NodeProperties {
  anchor?: string;
  tag?: string;
  /** What an alias stands for. */
  target?: StoredNode;
}

/** Where the nodes of a file are. Each row links to the entry before it, and a collection's row to its last entry. */
export class NodeTable {
  readonly #pages: Int32Array[] = [];
  #rows = 0;
  readonly #written = new Map<number, WrittenFields>();
  readonly #properties = new Map<number, NodeProperties>();
  readonly #kept = new Map<number, YamlNode>();

  addScalar(start: number, end: number): number {
    const row = this.#rows++;
    if (row % ROWS_PER_PAGE === 0) this.#pages.push(new Int32Array(ROWS_PER_PAGE * COLUMNS));
    this.#set(row, START, start);
    this.#set(row, END, end);
    return row;
  }

  addCollection({ kind, start, end, flow, standsAlone, last, count, written }: CollectionShape): number {
    const row = this.addScalar(start, end);
    const traits = (flow ? FLOW : 0) | (standsAlone ? 0 : SHARES) | (count > LONG_ENTRIES ? LONG : 0);
    this.#set(row, FLAGS, (kind === 'map' ? MAP : LIST) | traits);
    this.#set(row, LAST, last);
    if (written) this.#written.set(row, written);
    return row;
  }

  setProperties(row: number, properties: NodeProperties): void {
    this.#properties.set(row, properties);
    this.#addFlags(row, HAS_PROPERTIES | (properties.anchor === undefined && !properties.target ? 0 : SHARES));
  }

  /** Makes a node the entry that follows `previous`. */
  link(row: number, previous: number, start: number, lead: number, isMerge: boolean): void {
    this.#set(row, PREVIOUS, previous);
    this.#set(row, ENTRY_START, start);
    this.#set(row, LEAD, lead);
    if (isMerge) this.#addFlags(row, MERGE);
  }

  standsAlone(row: number): boolean {
    return (this.#get(row, FLAGS) & (SHARES | MERGE)) === 0;
  }

  startOf(row: number): number {
    return this.#get(row, START);
  }

  endOf(row: number): number {
    return this.#get(row, END);
  }

  node(row: number, value: unknown): YamlNode {
    const flags = this.#get(row, FLAGS);
    return flags & (LONG | HAS_PROPERTIES)
      ? cached(this.#kept, row, () => this.#makeNode(row, value, flags))
      : this.#makeNode(row, value, flags);
  }

  /** Up to `most` entries that end with the row `last`. `container` is the value of their mapping or list. */
  entries(last: number, container: unknown, written: WrittenFields | undefined, most = Infinity): Entry[] {
    const items = Array.isArray(container) ? (container as unknown[]) : undefined;
    const keys = items ? undefined : (written?.keys ?? Object.keys(container as Fields));
    const values = items ?? written?.values;
    const entries: Entry[] = [];
    let at = (keys ?? items ?? []).length;
    for (let row = last; row !== NO_ROW && entries.length < most; row = this.#get(row, PREVIOUS)) {
      at -= 1;
      const key = keys?.[at] ?? '';
      const entry = new TableEntry(this, row, key, values ? values[at] : (container as Fields)[key]);
      entry.start = this.#get(row, ENTRY_START);
      entry.lead = this.#get(row, LEAD);
      entry.merge = (this.#get(row, FLAGS) & MERGE) !== 0;
      entry.standsAlone = this.standsAlone(row);
      entries.push(entry);
    }
    return entries.reverse();
  }

  #makeNode(row: number, value: unknown, flags: number): YamlNode {
    const [start, end] = [this.startOf(row), this.endOf(row)];
    const own = flags & HAS_PROPERTIES ? this.#properties.get(row) : undefined;
    if (own?.target) return { kind: 'alias', start, end, value, target: this.node(own.target.row, value) };
    if (!(flags & (MAP | LIST))) return { kind: 'scalar', start, end, value, ...own };
    const node = new TableCollection(this, this.#get(row, LAST), this.#written.get(row), start, end, value);
    if (flags & LIST) node.kind = 'list';
    node.flow = (flags & FLOW) !== 0;
    node.standsAlone = (flags & SHARES) === 0;
    return own ? Object.assign(node, own) : node;
  }

  #addFlags(row: number, flags: number): void {
    this.#set(row, FLAGS, this.#get(row, FLAGS) | flags);
  }

  #get(row: number, column: number): number {
    return this.#pages[(row / ROWS_PER_PAGE) | 0]?.[(row % ROWS_PER_PAGE) * COLUMNS + column] ?? 0;
  }

  #set(row: number, column: number, value: number): void {
    (this.#pages[(row / ROWS_PER_PAGE) | 0] as Int32Array)[(row % ROWS_PER_PAGE) * COLUMNS + column] = value;
  }
}

class TableEntry implements Entry {
  start = 0;
  lead = 0;
  merge = false;
  standsAlone = true;

  constructor(
    private readonly table: NodeTable,
    private readonly row: number,
    readonly key: string,
    readonly value: unknown,
  ) {}

  get node(): YamlNode {
    return this.table.node(this.row, this.value);
  }
}

class TableCollection implements Collection {
  kind: Collection['kind'] = 'map';
  flow = false;
  standsAlone = true;
  #entries: Entry[] | undefined;
  #entriesByKey: Map<string, Entry> | undefined;

  constructor(
    private readonly table: NodeTable,
    private readonly last: number,
    private readonly written: WrittenFields | undefined,
    readonly start: number,
    readonly end: number,
    readonly value: unknown,
  ) {}

  get entries(): Entry[] {
    return (this.#entries ??= this.table.entries(this.last, this.value, this.written));
  }

  get lastEntry(): Entry | undefined {
    return this.table.entries(this.last, this.value, this.written, 1)[0];
  }

  get entriesByKey(): ReadonlyMap<string, Entry> {
    if (this.#entriesByKey) return this.#entriesByKey;
    const index = new Map<string, Entry>();
    for (const merge of this.entries.filter((entry) => entry.merge)) {
      for (const source of mergeSources(merge).reverse().map(resolved)) {
        if (source.kind === 'map') for (const [key, entry] of source.entriesByKey) index.set(key, entry);
      }
    }
    for (const entry of this.entries) if (!entry.merge) index.set(entry.key, entry);
    return (this.#entriesByKey = index);
  }
}

const NO_ANCHORS: ReadonlySet<string> = new Set();

/** It makes its root on each read, so that the nodes that were looked at can be collected again. */
export class TableDocument implements Document {
  reusedAnchors = NO_ANCHORS;
  repeatedKey: Entry | undefined;
  keysBeforeMerge?: readonly Entry[];
  customTagAt?: number;

  constructor(
    private readonly table: NodeTable,
    private readonly stored: StoredNode,
    readonly start: number,
    readonly end: number,
  ) {}

  get root(): YamlNode {
    return this.table.node(this.stored.row, this.stored.value);
  }
}
