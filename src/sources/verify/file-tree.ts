// The file system that an image's layers make together: https://github.com/opencontainers/image-spec/blob/main/layer.md
import { posix } from 'node:path';

const WHITEOUT = '.wh.';
const OPAQUE = '.wh..wh..opq';
/** Linux follows at most this many links in one path. */
const MAX_LINKS = 40;

export interface RegularFile {
  type: 'file';
  executable: boolean;
  /** The CPU of an ELF program. */
  architecture?: string;
  /** The path of its loader, or '' if it is static. It is read only for a program for another CPU. */
  loader?: string | undefined;
  /** The first line of a script, without its `#!`. */
  interpreter?: string;
}

export type FileEntry = RegularFile | { type: 'symlink' | 'hardlink'; target: string } | { type: 'special' };

type Folder = Map<string, Folder | FileEntry>;

/** Thrown when a question cannot be answered until more of the layers are read. */
export class NeedsMoreLayers extends Error {
  constructor(
    /** The entry that was being looked for. */
    readonly path: string,
  ) {
    super(`the layers that were read do not decide ${path}`);
  }
}

/** The layers that have been read so far, from the top down. It holds names and file headers, and no content. */
export class FileTree {
  readonly #layers: Folder[] = [];
  #finished = 0;

  constructor(private readonly layerCount: number) {}

  /** Starts the next layer, or starts the unfinished one again. */
  beginLayer(): void {
    this.#layers[this.#finished] = new Map();
  }

  finishLayer(): void {
    this.#finished += 1;
  }

  /** Adds an entry to the unfinished layer. `path` is absolute and normal. Returns how many new names that took. */
  add(path: string, entry: FileEntry | 'folder'): number {
    const names = namesOf(path);
    const last = entry === 'folder' ? undefined : names.pop();
    let folder = this.#layers[this.#finished] ?? (new Map() as Folder);
    let added = 0;
    for (const name of names) {
      const known = folder.get(name);
      const inner: Folder = known instanceof Map ? known : new Map<string, FileEntry>();
      if (inner !== known) added += 1;
      folder.set(name, inner);
      folder = inner;
    }
    if (last === undefined || entry === 'folder') return added;
    // A hard link keeps the file that it was made from, even if a later entry replaces that name.
    const linked =
      entry.type === 'hardlink' ? lookUp(this.#layers[this.#finished], namesOf(entry.target)).found : undefined;
    folder.set(last, linked && !(linked instanceof Map) ? linked : entry);
    return added + 1;
  }

  /**
   * The regular file that an absolute path leads to, through any links; `undefined` if there is none.
   * @throws {@link NeedsMoreLayers}
   */
  file(path: string): (RegularFile & { path: string }) | undefined {
    const [reached, pending] = [[] as string[], namesOf(path)];
    let links = 0;
    for (let name = pending.shift(); name !== undefined; name = pending.shift()) {
      if (name === '..') {
        reached.pop();
        continue;
      }
      const entry = this.#find([...reached, name], 0);
      if (entry instanceof Map) reached.push(name);
      else if (entry?.type === 'symlink' && (links += 1) <= MAX_LINKS) {
        if (posix.isAbsolute(entry.target)) reached.length = 0;
        pending.unshift(...namesOf(entry.target));
      } else {
        return entry?.type === 'file' && pending.length === 0
          ? { ...entry, path: pathOf([...reached, name]) }
          : undefined;
      }
    }
    return undefined;
  }

  /** The topmost entry of this name, in the layers from `top` down. */
  #find(names: readonly string[], top: number): Folder | FileEntry | undefined {
    for (let at = top; at < this.layerCount; at += 1) {
      const { found, hidesLower } = lookUp(this.#layers[at], names);
      if (found instanceof Map) return found;
      if (found) return found.type === 'hardlink' ? this.#find(namesOf(found.target), at + 1) : found;
      // The entry, or a whiteout of it, may be anywhere in the rest of the layer.
      if (at >= this.#finished) throw new NeedsMoreLayers(pathOf(names));
      if (hidesLower) return undefined;
    }
    return undefined;
  }
}

function lookUp(
  layer: Folder | undefined,
  names: readonly string[],
): { found: Folder | FileEntry | undefined; hidesLower: boolean } {
  let found: Folder | FileEntry | undefined = layer;
  let hidesLower = false;
  for (const name of names) {
    // A file or a link in place of a folder hides all that the lower layers have in that folder.
    if (!(found instanceof Map)) return { found: undefined, hidesLower: hidesLower || found !== undefined };
    hidesLower ||= found.has(OPAQUE) || found.has(WHITEOUT + name);
    found = found.get(name);
  }
  return { found, hidesLower };
}

function namesOf(path: string): string[] {
  return path.split('/').filter((name) => name !== '' && name !== '.');
}

function pathOf(names: readonly string[]): string {
  return `/${names.join('/')}`;
}
