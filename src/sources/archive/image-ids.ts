import { SharedWork, type Signal } from '../../util/abort.js';
import { cached } from '../../util/data.js';

/** An image's id, or the images inside it if it is an index. */
export interface Identity<T> {
  id?: string | undefined;
  children?: readonly T[];
}

interface Table<T> {
  byId: Map<string, T[]>;
  /** Any of these may have the id that is wanted. Reading one again gives the caller its own error. */
  unreadable: T[];
}

/** Reads the ids of an archive's images once, so that each later look-up by id reads only its own image. */
export class ImageIds<T> {
  readonly #reading = new SharedWork<Table<T>>();
  #table: Table<T> | undefined;

  constructor(
    private readonly images: readonly T[],
    private readonly keyOf: (image: T) => string,
    private readonly identify: (image: T) => Promise<Identity<T>>,
  ) {}

  /** The images that have this id, and then those that might. */
  async candidates(id: string, signal: Signal | undefined): Promise<T[]> {
    this.#table ??= await this.#reading.run('', signal, (own) => this.#read(own));
    const table = this.#table;
    // A failure to read may pass, so such a table is not kept.
    if (table.unreadable.length > 0) this.#table = undefined;
    return [...(table.byId.get(id) ?? []), ...table.unreadable];
  }

  async #read(signal: Signal): Promise<Table<T>> {
    const table: Table<T> = { byId: new Map(), unreadable: [] };
    const pending = new Map(this.images.map((image) => [this.keyOf(image), image]));
    for (const image of pending.values()) {
      signal.throwIfAborted();
      try {
        const { id, children = [] } = await this.identify(image);
        if (id !== undefined) cached(table.byId, id, () => []).push(image);
        for (const child of children) pending.set(this.keyOf(child), child);
      } catch {
        table.unreadable.push(image);
      }
    }
    return table;
  }
}
