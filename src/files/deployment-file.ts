import { isFields, sameValue, uniqueBy } from '../data.js';
import { type FieldPath, formatPath, hasCode, invalidOption, PlacementError, type Warning } from '../errors.js';
import type { ImageAnswers } from '../image/resolve.js';
import { checkRuntimeClasses, type RuntimeClassLike } from '../schedulers/kubernetes/runtime-class.js';
import { stackTarget } from '../schedulers/swarm/stack.js';
import { printable, quote } from '../text.js';
import { parseDocuments } from '../yaml/parse.js';
import { patchText } from '../yaml/patch.js';
import type { Pause } from '../yaml/pause.js';
import { readSource, type SourceText } from '../yaml/source-text.js';
import { type Change, type Document, offsetOf, valueAt, withValues } from '../yaml/tree.js';
import { detect, type Item } from './detect.js';
import type { Variables } from './interpolate.js';
import { findImageFields, serviceTarget, workloadTarget } from './objects.js';
import type { FileOptions, FilePlacementOptions } from './options.js';
import type { FileResult, PlacedFile } from './result.js';
import { placeTarget, type Target } from './target.js';

interface Place {
  document: Document;
  path: FieldPath;
  kind: string;
  name?: string;
}

function titleOf({ kind, name = '' }: Place): string {
  return printable(`${kind} ${name}`);
}

/** A stack file, Kubernetes manifest or service JSON that has been read, and can be placed once its images are known. */
export class DeploymentFile {
  readonly runtimeClasses: RuntimeClassLike[] = [];
  readonly #documents: Document[] = [];
  readonly #targets = new Map<Target, Place>();
  readonly #warnings: Warning[] = [];

  private constructor(
    private readonly source: SourceText,
    private readonly variables: Variables,
    private readonly pause: Pause,
  ) {}

  static async read(
    input: string | Uint8Array,
    { env = {}, filename }: FileOptions,
    pause: Pause,
  ): Promise<DeploymentFile> {
    if (!isFields(env) || !Object.values(env).every((value) => value === undefined || typeof value === 'string')) {
      throw invalidOption('`env` must map the names of variables to strings, as `process.env` does.');
    }
    const source = readSource(input, filename);
    const file = new DeploymentFile(source, env, pause);
    let isKnown = false;
    for await (const document of parseDocuments(source, pause)) {
      file.#documents.push(document);
      for (const item of detect(document.root.value)) {
        file.#add(document, item);
        isKnown = true;
      }
    }
    if (isKnown) return file;
    const first = file.#documents.find(({ root }) => root.value !== null);
    const hint =
      typeof input === 'string' && /^.*\.(ya?ml|json)$/.test(input) ? " Pass the file's content, not its path." : '';
    const problem = first
      ? 'This is not a stack file (with `services`), a Kubernetes object (with `kind`) or a Swarm service (with `TaskTemplate`).' +
        hint
      : 'The file is empty. If it came through a pipe, check the command that wrote it.';
    throw source.error('INVALID_SPEC', first?.root.start ?? 0, problem);
  }

  get targets(): Target[] {
    return [...this.#targets.keys()];
  }

  /** Finds a wrong option before any registry is asked. */
  checkOptions(options: FilePlacementOptions): void {
    checkRuntimeClasses(options.runtimeClasses);
    for (const check of new Set(this.targets.map((target) => target.checkOptions))) check(options);
  }

  async place(images: ImageAnswers, options: FilePlacementOptions): Promise<PlacedFile> {
    const runtimeClasses = uniqueBy(
      [...this.runtimeClasses.toReversed(), ...(options.runtimeClasses ?? [])],
      (runtimeClass) => String(valueAt(runtimeClass, ['metadata', 'name'])),
    );
    const results: FileResult[] = [];
    const warnings = [...this.#warnings];
    const changes = new Map(this.#documents.map((document): [Document, Change[]] => [document, []]));
    for (const [target, place] of this.#targets) {
      const { document, path, ...names } = place;
      const placed = this.#located(place, () => placeTarget(target, images, { ...options, runtimeClasses }), target);
      const value = this.#located(place, () => target.valueFor(placed.spec));
      const changed = !sameValue(valueAt(document.root.value, path), value);
      if (changed) changes.get(document)?.push([path, value]);
      const line = this.source.lineAt(offsetOf(document.root, path));
      results.push({ ...names, line, ...placed, changed });
      warnings.push(...placed.warnings.map((warning) => this.#locateWarning(place, warning)));
      await this.pause();
    }
    const revisions = [...changes].map(([document, own]) => ({
      document,
      wanted: withValues(document.root.value, own),
    }));
    const text = await patchText(this.source, revisions, this.pause);
    return { text: this.source.bom + text, results, warnings, changed: text !== this.source.original };
  }

  #add(document: Document, item: Item): void {
    if (item.type === 'list') return;
    const { type, path, value } = item;
    if (type === 'stack') {
      this.#addStack(document, path, value);
      return;
    }
    // Its fields are checked when a pod names it.
    if (value.kind === 'RuntimeClass') this.runtimeClasses.push(value as unknown as RuntimeClassLike);
    const name = valueAt(value, type === 'service' ? ['Name'] : ['metadata', 'name']);
    const kind = type === 'service' ? type : typeof value.kind === 'string' ? value.kind : 'workload';
    const place = { document, path, kind, ...(typeof name === 'string' && { name }) };
    const target = this.#located(place, () =>
      (type === 'service' ? serviceTarget : workloadTarget)(value, this.variables),
    );
    if (target) this.#addTarget(target, place);
  }

  #addTarget(target: Target, place: Place): void {
    // The batch that resolves the images would meet a fault in the spec too, but could not give its line.
    this.#located(place, () => target.findUses(target.spec), target);
    this.#targets.set(target, place);
  }

  #addStack(document: Document, path: FieldPath, services: unknown): void {
    const { repeatedKey, root } = document;
    // kubectl takes the last of a repeated key, and Helm charts rely on that. Docker refuses the file.
    if (repeatedKey) {
      throw this.source.error(
        'INVALID_SPEC',
        repeatedKey.start,
        `The key ${quote(repeatedKey.key)} is repeated. Remove one.`,
      );
    }
    if (services !== null && !isFields(services)) {
      throw this.source.error('INVALID_SPEC', offsetOf(root, path), '`services` must map names to services.', { path });
    }
    for (const [name, service] of Object.entries(services ?? {})) {
      const place = { document, path: [...path, name], kind: 'service', name };
      const target = this.#located(place, () => stackTarget(name, service, this.variables));
      const message = 'It has no image, so it was left as it is. Give it one to have it placed.';
      if (target) this.#addTarget(target, place);
      else this.#warnings.push(this.#locateWarning(place, { code: 'UNCONSTRAINED', message }));
    }
  }

  /** Adds the file and line to a failure. With `target`, the failure speaks of that target's spec. */
  #located<T>(place: Place, work: () => T, target?: Target): T {
    try {
      return work();
    } catch (error) {
      if (!(error instanceof PlacementError) || hasCode(error, 'INVALID_OPTION')) throw error;
      const { code, image, path: own, message, cause } = error as PlacementError;
      const inSpec =
        own ?? (target && image !== undefined ? findImageFields(target.spec, new Set([image]))[0]?.[0] : undefined);
      const inFile = inSpec && target ? target.fieldFor(inSpec) : (inSpec ?? []);
      const text = own?.length ? message.replace(formatPath(own), () => formatPath(inFile)) : message;
      const field = [...place.path, ...inFile];
      throw this.source.error(code, offsetOf(place.document.root, field), `${titleOf(place)}: ${text}`, {
        image,
        path: field,
        cause,
      });
    }
  }

  #locateWarning(place: Place, warning: Warning): Warning {
    return {
      ...warning,
      message: `${this.source.where(offsetOf(place.document.root, place.path))}: ${titleOf(place)}: ${warning.message}`,
    };
  }
}
