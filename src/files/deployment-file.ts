import * as v from 'valibot';
import { hasCode, isAboutInput, type PlacementError, type Warning } from '../errors.js';
import type { AbortOptions } from '../image/source.js';
import type { ImageUse } from '../placement/identity.js';
import { detect, type Detected } from '../schedulers/detect.js';
import { EMPTY_FILE, kindOf, KNOWN_KINDS } from '../schedulers/kind.js';
import { findUses, warningsWithoutImages } from '../schedulers/pipeline.js';
import type { Expand } from '../schedulers/scheduler.js';
import { type Environment, isFields } from '../util/data.js';
import { readOption, satisfying } from '../util/options.js';
import { type Pause, pauser } from '../util/pause.js';
import { blankOutDefinitions } from './definitions.js';
import type { FileVariables } from './interpolate.js';
import { type Located, locateWarning, locating, collectErrors, type Placeable } from './located.js';
import type { FileOptions, FilePlacementOptions } from './options.js';
import { includeWarnings, keyBeforeMergeWarning, serviceWarnings } from './unread.js';
import { expander, expandImages, stackExpander } from './variables.js';
import { parseDocuments } from './yaml/parse.js';
import { readSource, type SourceText } from './yaml/source-text.js';
import { repeatedKeyError } from './yaml/syntax-error.js';
import { type Document, offsetOf } from './yaml/tree.js';

const MAX_WORKLOADS = 100_000;

export type ReadOptions = FileOptions & FilePlacementOptions & AbortOptions;

const isVariables = (env: unknown): boolean =>
  isFields(env) && Object.values(env).every((value) => value === undefined || typeof value === 'string');
const fileOptionsSchema = v.object({
  env: v.optional(satisfying<Environment>(isVariables, 'an object of variables and their strings, like `process.env`')),
  filename: v.optional(v.string('must be a string')),
});

/** A stack file, Kubernetes manifest or service JSON that has been read, and can be placed once its images are known. */
export class DeploymentFile {
  /** The value of each document that is not empty. */
  readonly values: unknown[] = [];
  /** Every service and object, also those with no image. */
  readonly objects: unknown[] = [];
  readonly placeables: Placeable[] = [];
  /** About the file itself, and the services and objects that have nothing to place. */
  readonly warnings: Warning[] = [];
  /** What could not be read. The rest of the file is read all the same. */
  readonly errors: PlacementError[] = [];
  /** False if a syntax error or a limit ended the reading. */
  isParsed = true;
  readonly #expandInStacks: Expand;
  readonly #expand: Expand;

  private constructor(
    readonly source: SourceText,
    private readonly variables: FileVariables,
    private readonly options: FilePlacementOptions,
  ) {
    this.#expandInStacks = expander(variables.inStacks, options.overrides);
    this.#expand = expander(variables.elsewhere, options.overrides);
  }

  /** Fails on the first problem. */
  static async read(
    input: string | Uint8Array,
    options: ReadOptions,
    variables?: FileVariables,
  ): Promise<DeploymentFile> {
    const file = await DeploymentFile.readAll(input, options, variables);
    if (file.errors[0]) throw file.errors[0];
    return file;
  }

  /** Leaves the problems in `errors`. `variables` take the place of the option `env`. */
  static async readAll(
    input: string | Uint8Array,
    options: ReadOptions,
    variables?: FileVariables,
  ): Promise<DeploymentFile> {
    const { env = {}, filename } = readOption(fileOptionsSchema, options);
    const pause = pauser(options.signal);
    const source = readSource(input, filename);
    const file = new DeploymentFile(source, variables ?? { inStacks: env, elsewhere: env }, options);
    await pause();
    let isKnown = false;
    let firstOffset: number | undefined;
    try {
      for await (const document of parseDocuments(source, pause, { blankOut: blankOutDefinitions })) {
        const { value, start } = document.root;
        if (value === null) continue;
        firstOffset ??= start;
        isKnown = (await file.#addDocument(document, pause)) || isKnown;
      }
    } catch (error) {
      if (!isAboutInput(error) || options.signal?.aborted) throw error;
      file.errors.push(error);
      file.isParsed = false;
    }
    if (isKnown || file.errors.length > 0) return file;
    const hint =
      typeof input === 'string' && /^.*\.(ya?ml|json)$/.test(input) ? " Pass the file's content, not its path." : '';
    const problem = firstOffset === undefined ? EMPTY_FILE : `This is not ${KNOWN_KINDS}.${hint}`;
    file.errors.push(source.error('INVALID_SPEC', firstOffset ?? 0, problem));
    return file;
  }

  get uses(): ImageUse[] {
    return this.placeables.flatMap(({ uses }) => uses);
  }

  /** Whether the document is of a kind that we know. */
  async #addDocument(document: Document, pause: Pause): Promise<boolean> {
    const { source } = this;
    const { root, keysBeforeMerge = [] } = document;
    this.values.push(root.value);
    await pause();
    const detected = collectErrors(this.errors, () => this.#detect(document));
    await pause();
    const before = this.placeables.length;
    for (const each of detected ?? []) {
      collectErrors(this.errors, () => this.#add({ source, document, ...each }));
      if (this.placeables.length + this.errors.length > MAX_WORKLOADS) {
        const problem = `The file has more than ${MAX_WORKLOADS.toLocaleString('en')} services and workloads. Split it.`;
        throw source.error('TOO_LARGE', offsetOf(root, each.path), problem);
      }
      await pause();
    }

    const includeAt = (): number => offsetOf(root, ['include']);
    this.warnings.push(...includeWarnings(root.value).map((warning) => source.warning(includeAt(), warning)));
    if (this.placeables.length > before && kindOf(root.value) === 'kubernetes') {
      for (const { start, key } of keysBeforeMerge)
        this.warnings.push(source.warning(start, keyBeforeMergeWarning(key)));
    }
    return detected !== undefined;
  }

  #detect({ root, repeatedKey }: Document): Detected[] | undefined {
    // kubectl takes the last of a repeated key, and Helm charts rely on that. Docker refuses the file.
    if (repeatedKey && kindOf(root.value) === 'stack') throw repeatedKeyError(this.source, repeatedKey);
    try {
      return detect(root.value);
    } catch (error) {
      if (!hasCode(error, 'INVALID_SPEC')) throw error;
      throw this.source.error(error.code, offsetOf(root, error.path ?? []), error.message, { path: error.path });
    }
  }

  #add(located: Located): void {
    const { object, scheduler, translate } = located;
    const { options } = this;
    this.objects.push(object);
    const warnings: Warning[] = [];
    const translation = locating(located, () =>
      translate
        ? translate(stackExpander(this.#expandInStacks, this.variables.inStacks, warnings))
        : expandImages(located, this.#expand, options),
    );
    if (translate && !scheduler.isSkipped?.(translation?.spec))
      warnings.push(...serviceWarnings(object, !!translation));
    if (translation) {
      const uses = locating(located, () => findUses(scheduler, translation.spec, options), {
        uses: [],
        ...translation,
      });
      if (uses.length > 0) {
        this.placeables.push({ uses, warnings, ...located, ...translation });
        return;
      }
    }
    if (translation ?? !translate) {
      warnings.push(...locating(located, () => warningsWithoutImages(scheduler, translation?.spec ?? object, options)));
    }
    this.warnings.push(...warnings.map((warning) => locateWarning(located, warning)));
  }
}
