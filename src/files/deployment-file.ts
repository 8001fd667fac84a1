import * as v from 'valibot';
import { type Environment, isFields, sameValue } from '../data.js';
import { applyEdits, type Edit, editsUnder } from '../edits.js';
import { formatPath, hasCode, isAboutInput, type Warning } from '../errors.js';
import type { AbortOptions } from '../image/source.js';
import { readOption, satisfying } from '../options.js';
import { type Pause, pauser } from '../pause.js';
import type { ImageUse } from '../placement/use.js';
import { detect, type Detected, SCHEDULERS } from '../schedulers/detect.js';
import { EMPTY_FILE, kindOf, KNOWN_KINDS } from '../schedulers/kind.js';
import type { ResolvedImagesOption } from '../schedulers/options.js';
import { findUses, place, warningsWithoutImages } from '../schedulers/pipeline.js';
import type { Expand, Translation } from '../schedulers/scheduler.js';
import { printable, quote } from '../text.js';
import { parseDocuments } from '../yaml/parse.js';
import { editText } from '../yaml/patch.js';
import { readSource, type SourceText } from '../yaml/source-text.js';
import { type Document, offsetOf } from '../yaml/tree.js';
import type { FileOptions, FilePlacementOptions } from './options.js';
import type { FileResult, PlacedFile } from './result.js';
import { expander, expandImages, explainUnpinned, withoutVariableDigests } from './variables.js';

/** A service or an object of the file, and the document that it is in. */
interface Located extends Detected {
  document: Document;
}

/** One that has images to place. */
interface Placeable extends Located, Translation {
  uses: ImageUse[];
}

const isVariables = (env: unknown): boolean =>
  isFields(env) && Object.values(env).every((value) => value === undefined || typeof value === 'string');
const optionsSchema = v.object({
  env: v.optional(satisfying<Environment>(isVariables, 'an object of variables and their strings, like `process.env`')),
  filename: v.optional(v.string('must be a string')),
});

/** A stack file, Kubernetes manifest or service JSON that has been read, and can be placed once its images are known. */
export class DeploymentFile {
  /** Every service and object, also those with no image. */
  readonly objects: unknown[] = [];
  readonly #documents: Document[] = [];
  readonly #placeables: Placeable[] = [];
  /** About the services and objects that have nothing to place. */
  readonly warnings: Warning[] = [];

  private constructor(
    private readonly source: SourceText,
    private readonly pause: Pause,
    private readonly options: FilePlacementOptions,
  ) {}

  static async read(
    input: string | Uint8Array,
    options: FileOptions & FilePlacementOptions & AbortOptions,
  ): Promise<DeploymentFile> {
    const { env = {}, filename } = readOption(optionsSchema, options);
    const source = readSource(input, filename);
    const file = new DeploymentFile(source, pauser(options.signal), options);
    const expand = expander(env, options.overrides);
    let isKnown = false;
    for await (const document of parseDocuments(source, file.pause)) {
      file.#documents.push(document);
      const detected = file.#detect(document);
      for (const each of detected ?? []) file.#add({ ...each, document }, expand);
      isKnown ||= detected !== undefined;
    }
    if (isKnown) return file;
    const first = file.#documents.find(({ root }) => root.value !== null);
    const hint =
      typeof input === 'string' && /^.*\.(ya?ml|json)$/.test(input) ? " Pass the file's content, not its path." : '';
    const problem = first ? `This is not ${KNOWN_KINDS}.${hint}` : EMPTY_FILE;
    throw source.error('INVALID_SPEC', first?.root.start ?? 0, problem);
  }

  get uses(): ImageUse[] {
    return this.#placeables.flatMap(({ uses }) => uses);
  }

  get variableImages(): string[] {
    return this.#placeables.flatMap(({ variableImages }) => variableImages);
  }

  /** Finds a wrong option before any registry is asked. Gives the options to place with. */
  checkOptions(options: FilePlacementOptions): FilePlacementOptions {
    for (const scheduler of new Set(this.#placeables.map((each) => each.scheduler))) scheduler.readSettings(options);
    // A file is pinned only on request, whatever its scheduler's default.
    const own = { ...options, pin: options.pin ?? false };
    return SCHEDULERS.reduce((all, scheduler) => scheduler.optionsFrom?.(this.objects, all) ?? all, own);
  }

  async place(options: FilePlacementOptions & ResolvedImagesOption): Promise<PlacedFile> {
    const results: FileResult[] = [];
    const warnings = [...this.warnings];
    const edits = new Map(this.#documents.map((document): [Document, Edit[]] => [document, []]));
    for (const each of this.#placeables) {
      const { document, path, object, kind, name, variableImages } = each;
      const hidesDigests = variableImages.length > 0 && (options.pin || options.repin);
      const images = hidesDigests ? withoutVariableDigests(options.images, each.uses, variableImages) : options.images;
      const { placed, edits: ofSpec } = this.#locating(
        each,
        () => place(each.scheduler, each.spec, { ...options, images }),
        each,
      );
      if (hidesDigests) placed.warnings = placed.warnings.map((warning) => explainUnpinned(warning, variableImages));

      const own = this.#locating(each, () => each.toFileEdits(ofSpec, placed.spec));
      const changed = !sameValue(object, applyEdits(object, own));
      if (changed) edits.get(document)?.push(...editsUnder(path, own));
      const line = this.source.lineAt(offsetOf(document.root, path));
      results.push({ kind, ...(typeof name === 'string' && { name }), line, ...placed, changed });
      warnings.push(...placed.warnings.map((warning) => this.#locateWarning(each, warning)));
      await this.pause();
    }
    const text = await editText(this.source, edits, this.pause);
    return { text: this.source.bom + text, results, warnings, changed: text !== this.source.original };
  }

  #detect({ root, repeatedKey }: Document): Detected[] | undefined {
    // kubectl takes the last of a repeated key, and Helm charts rely on that. Docker refuses the file.
    if (repeatedKey && kindOf(root.value) === 'stack') {
      throw this.source.error(
        'INVALID_SPEC',
        repeatedKey.start,
        `The key ${quote(repeatedKey.key)} is repeated. Remove one.`,
      );
    }
    try {
      return detect(root.value);
    } catch (error) {
      if (!hasCode(error, 'INVALID_SPEC')) throw error;
      throw this.source.error(error.code, offsetOf(root, error.path ?? []), error.message, { path: error.path });
    }
  }

  #add(located: Located, expand: Expand): void {
    const { object, scheduler, translate } = located;
    this.objects.push(object);
    const { options } = this;
    const translation = this.#locating(located, () =>
      translate ? translate(expand) : expandImages(located, expand, options),
    );
    if (translation) {
      const uses = this.#locating(located, () => findUses(scheduler, translation.spec, options), {
        ...translation,
        uses: [],
      });
      if (uses.length > 0) return void this.#placeables.push({ ...located, ...translation, uses });
    }
    const message = 'It has no image, so it was left as it is. Give it one to have it placed.';
    const warnings: Warning[] =
      translate && !translation
        ? [{ code: 'UNCONSTRAINED', message }]
        : this.#locating(located, () => warningsWithoutImages(scheduler, translation?.spec ?? object, options));
    this.warnings.push(...warnings.map((warning) => this.#locateWarning(located, warning)));
  }

  /** Adds the file and line to an error. Pass `translation` if the error's path is one of the translated spec. */
  #locating<T>(located: Located, work: () => T, translation?: Pick<Placeable, 'uses' | 'toFilePath'>): T {
    try {
      return work();
    } catch (error) {
      if (!isAboutInput(error)) throw error;
      const { code, image, path: own, message, cause } = error;
      const inSpec = own ?? translation?.uses.find((use) => use.image === image)?.path;
      const inFile = inSpec && translation ? translation.toFilePath(inSpec) : (inSpec ?? []);
      const text = own?.length ? message.replace(formatPath(own), () => formatPath(inFile)) : message;
      const path = [...located.path, ...inFile];
      const offset = offsetOf(located.document.root, path);
      throw this.source.error(code, offset, `${titleOf(located)}: ${text}`, { image, path, cause });
    }
  }

  #locateWarning(located: Located, warning: Warning): Warning {
    const where = this.source.where(offsetOf(located.document.root, located.path));
    return { ...warning, message: `${where}: ${titleOf(located)}: ${warning.message}` };
  }
}

function titleOf({ kind, name }: Detected): string {
  return printable(`${kind} ${typeof name === 'string' ? name : ''}`);
}
