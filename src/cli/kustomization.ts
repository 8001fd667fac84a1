import { basename, dirname, join } from 'node:path';
import type { Placeable } from '../files/located.js';
import { namespaceOf } from '../schedulers/kubernetes/kind.js';
import { fieldOf, groupBy, isFields, isList, listIn, sameValue, textIn, unique } from '../util/data.js';
import { canonicalPath } from '../util/disk.js';
import { skimFile } from '../util/saved-text.js';
import { displayName, readInput } from './input.js';
import { imagesIn, withImage, withJsonPatch, withMergePatch } from './kustomize-edits.js';
import { CommandError } from './terminal.js';

// Works out what kustomizations do to the workloads that they list. It follows Kustomize only as far as images and
// node rules go, and reads no file but those that the command was given.

const PATCH_FIELDS = ['patchesStrategicMerge', 'patches', 'patchesJson6902'];
/** An `image` key, or a path that ends in one. */
const SETS_IMAGE = /\bimage\\?["']?\s*:|[/.]image\b(?![-.])/;
const REGEXP_SYNTAX = /[*+?|()[\]^$\\]/;
/** Kustomizations that list each other several times can multiply without end. */
const MAX_STEPS = 2_000_000;
/** Following an entry takes as long as handling this many workloads. */
const STEPS_PER_ENTRY = 50;

export function isKustomization(path: string): boolean {
  return /^kustomization(?:\.ya?ml)?$/i.test(basename(path));
}

interface Kustomization {
  /** With no link in it, like every path here. */
  folder: string;
  filename: string;
  value: unknown;
}

type Transform = (object: unknown) => unknown;

/** A workload as a kustomization builds it. */
export interface Built {
  placeable: Placeable;
  object: unknown;
  /** What turned the file's own object into `object`. */
  transforms: readonly Transform[];
  /** A patch may call it by any name or namespace that it has had. */
  names: readonly unknown[];
  namespaces: readonly unknown[];
  /** The last kustomization that changed its images. */
  changedBy?: string | undefined;
  /** A kustomization that may change its images in a way that we do not follow. */
  doubtedBy?: string | undefined;
}

export class Kustomizations {
  readonly #byFolder = new Map<string, Kustomization>();
  readonly #patches = new Set<string>();
  readonly #values = new Map<string, unknown[]>();
  #workloads = new Map<string, Built[]>();
  #steps = 0;

  private constructor(
    private readonly files: ReadonlySet<string>,
    private readonly signal: AbortSignal,
  ) {}

  /** Reads the kustomizations among these files. */
  static async read(paths: readonly string[], signal: AbortSignal): Promise<Kustomizations> {
    const own = paths.filter(isKustomization);
    const all = new Kustomizations(new Set(own.length > 0 ? await Promise.all(paths.map(canonicalPath)) : []), signal);
    for (const path of own) {
      const folder = await canonicalPath(dirname(path));
      const [value] = await all.#valuesIn(await canonicalPath(path));
      all.#byFolder.set(folder, { folder, filename: displayName(path), value });
      for (const patch of PATCH_FIELDS.flatMap((field) => listIn(value, [field])))
        all.#patches.add(await pathIn(folder, fieldOf(patch, 'path') ?? patch));
    }
    return all;
  }

  async isPatch(path: string): Promise<boolean> {
    return this.#patches.size > 0 && this.#patches.has(await canonicalPath(path));
  }

  /** Builds each kustomization that no other one lists, from the workloads of these files. */
  async build(files: readonly { path: string; placeables: readonly Placeable[] }[]): Promise<Built[]> {
    if (this.#byFolder.size === 0) return [];
    const workloads: (Built & { path: string })[] = [];
    for (const { path: given, placeables } of files) {
      const path = await canonicalPath(given);
      for (const placeable of placeables) {
        const { object } = placeable;
        const [names, namespaces] = [[placeable.name], [namespaceOf(object)]];
        workloads.push({ path, placeable, object, transforms: [], names, namespaces });
      }
    }
    // A folder whose kustomization was not among the paths is taken to list its own files.
    this.#workloads = new Map([
      ...groupBy(workloads, ({ path }) => dirname(path)),
      ...groupBy(workloads, ({ path }) => path),
    ]);
    const roots = new Map(this.#byFolder);
    for (const one of this.#byFolder.values())
      for (const path of await listedBy(one, 'resources', 'bases', 'components')) roots.delete(path);
    const built: Built[][] = [];
    for (const root of roots.values()) built.push(await this.#build(root, [], []));
    return built.flat();
  }

  /** A component works on `given`, the workloads of the kustomization that lists it. */
  async #build(own: Kustomization, given: readonly Built[], above: readonly Kustomization[]): Promise<Built[]> {
    let all = [...given];
    // Kustomize itself reports a cycle.
    if (above.includes(own)) return all;
    for (const path of await listedBy(own, 'resources', 'bases')) {
      const base = this.#byFolder.get(path);
      const added = base ? await this.#build(base, [], [...above, own]) : (this.#workloads.get(path) ?? []);
      this.#count(own, added);
      for (const one of added) all.push(one);
    }
    for (const path of await listedBy(own, 'components')) {
      const component = this.#byFolder.get(path);
      if (component) all = await this.#build(component, all, [...above, own]);
      this.#count(own, all);
    }
    for (const step of await this.#stepsOf(own)) all = all.flatMap(step);
    return all;
  }

  #count({ filename }: Kustomization, workloads: readonly Built[]): void {
    this.signal.throwIfAborted();
    this.#steps += STEPS_PER_ENTRY + workloads.length;
    if (this.#steps > MAX_STEPS) throw new CommandError(`${filename} lists the same folders too often. Leave it out.`);
  }

  /** In Kustomize's order. */
  async #stepsOf(own: Kustomization): Promise<Step[]> {
    const { value, filename, folder } = own;
    const patchSteps = async (entry: unknown): Promise<Step[]> => {
      const patches = await this.#valuesAt(folder, fieldOf(entry, 'path') ?? fieldOf(entry, 'patch') ?? entry);
      return patches.map((patch) => patchStep(patch, fieldOf(entry, 'target'), filename));
    };
    const steps: Step[][] = [];
    for (const field of PATCH_FIELDS) for (const entry of listIn(value, [field])) steps.push(await patchSteps(entry));
    steps.push([renameStep(value), ...listIn(value, ['images']).map((entry) => imageStep(entry, filename))]);
    for (const entry of listIn(value, ['replacements'])) {
      const inFile = fieldOf(entry, 'path') ? (await this.#valuesAt(folder, fieldOf(entry, 'path'))).flat() : [entry];
      steps.push(inFile.flatMap((one) => replacementSteps(one, filename)));
    }
    for (const entry of listIn(value, ['transformers'])) {
      for (const config of await this.#valuesAt(folder, entry)) {
        const kind = fieldOf(config, 'kind');
        if (kind === 'PatchTransformer') steps.push(await patchSteps(config));
        if (kind === 'ImageTagTransformer') steps.push([imageStep(fieldOf(config, 'imageTag'), filename)]);
        // Our own function places the new images.
        if (kind === 'ImagePlacement') steps.push([() => []]);
      }
    }
    return steps.flat();
  }

  /** An entry is the path of a file, or YAML written in its place. */
  async #valuesAt(folder: string, entry: unknown): Promise<unknown[]> {
    if (typeof entry !== 'string') return [];
    return /[:\n]/.test(entry) ? this.#parse(entry) : this.#valuesIn(await pathIn(folder, entry));
  }

  async #valuesIn(path: string): Promise<unknown[]> {
    if (this.files.has(path) && !this.#values.has(path))
      this.#values.set(path, await this.#parse(skimFile((await readInput(path, this.signal)).bytes)));
    return this.#values.get(path) ?? [];
  }

  async #parse(text: string): Promise<unknown[]> {
    const { readValues } = await import('../files/cluster-file.js');
    // Kustomize itself reports text that cannot be read.
    const values = await readValues(text, { filename: '', signal: this.signal }).catch(() => []);
    return values.filter((value) => value !== null);
  }
}

function pathIn(folder: string, entry: unknown): Promise<string> {
  return canonicalPath(join(folder, typeof entry === 'string' ? entry : ''));
}

function listedBy({ folder, value }: Kustomization, ...fields: string[]): Promise<string[]> {
  return Promise.all(fields.flatMap((field) => listIn(value, [field])).map((entry) => pathIn(folder, entry)));
}

/** Gives no workload if it is deleted, or needs no more checking. */
type Step = (built: Built) => Built | [];

function transformed(built: Built, transform: Transform, filename: string): Built | [] {
  const object = transform(built.object);
  if (object === undefined) return [];
  const changedBy = sameValue(imagesIn(object), imagesIn(built.object)) ? built.changedBy : filename;
  return { ...built, object, transforms: [...built.transforms, transform], changedBy };
}

function renameStep(kustomization: unknown): Step {
  const [prefix = '', suffix = '', namespace] = ['namePrefix', 'nameSuffix', 'namespace'].map((field) =>
    textIn(kustomization, [field]),
  );
  return (built) => ({
    ...built,
    names: unique([...built.names, `${prefix}${String(built.names.at(-1))}${suffix}`]),
    namespaces: namespace ? [...built.namespaces, namespace] : built.namespaces,
  });
}

function imageStep(entry: unknown, filename: string): Step {
  if (REGEXP_SYNTAX.test(textIn(entry, ['name']) ?? '')) return (built) => ({ ...built, doubtedBy: filename });
  const transform: Transform = (object) => withImage(object, entry);
  return (built) => (transform(built.object) === built.object ? built : transformed(built, transform, filename));
}

function patchStep(patch: unknown, given: unknown, filename: string): Step {
  const { name, namespace } = isFields(patch) && isFields(patch.metadata) ? patch.metadata : {};
  const target = given ?? { kind: fieldOf(patch, 'kind'), name, namespace };
  const transform: Transform = (object) =>
    isList(patch) ? withJsonPatch(object, patch) : withMergePatch(object, patch);
  const setsImage = SETS_IMAGE.test(JSON.stringify(patch));
  const copies = listIn(patch, []).some((operation) => fieldOf(operation, 'from'));
  return (built) => {
    const verdict = selects(target, built);
    if (verdict && setsImage && (copies || verdict === 'maybe')) return { ...built, doubtedBy: filename };
    return verdict === true ? transformed(built, transform, filename) : built;
  };
}

/** A replacement may take its value from a generator or a remote base, so it is not followed. */
function replacementSteps(replacement: unknown, filename: string): Step[] {
  return listIn(replacement, ['targets'])
    .filter((target) => SETS_IMAGE.test(JSON.stringify(listIn(target, ['fieldPaths']))))
    .map(
      (target) => (built) => (selects(fieldOf(target, 'select'), built) ? { ...built, doubtedBy: filename } : built),
    );
}

/** Gives 'maybe' if the answer depends on a regular expression or a selector. */
function selects(target: unknown, { placeable, names, namespaces }: Built): boolean | 'maybe' {
  const candidates = { kind: [placeable.kind], name: names, namespace: namespaces.map((one) => one ?? 'default') };
  let isCertain = !textIn(target, ['labelSelector']) && !textIn(target, ['annotationSelector']);
  for (const [field, values] of Object.entries<readonly unknown[]>(candidates)) {
    const wanted = textIn(target, [field]);
    if (wanted === undefined || wanted === '.*' || values.includes(wanted)) continue;
    if (!REGEXP_SYNTAX.test(wanted)) return false;
    isCertain = false;
  }
  return isCertain || 'maybe';
}
