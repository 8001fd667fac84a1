import { collectErrors, hasCode, isAboutInput, type PlacementError, type Warning } from '../errors.js';
import { ANY_PLATFORM } from '../image/platform-set.js';
import type { AbortOptions } from '../image/source.js';
import type { ImageUse } from '../placement/identity.js';
import { narrowedBy, type Settings } from '../placement/settings.js';
import { detectWithoutGuess, SCHEDULERS } from '../schedulers/detect.js';
import { isLocalConfig } from '../schedulers/kubernetes/kind.js';
import { findUnits, findUses, settingsFor, warningsWithoutImages } from '../schedulers/pipeline.js';
import type { Kind, Translation } from '../schedulers/scheduler.js';
import { type Fields, sameValue } from '../util/data.js';
import { type Pause, pauser } from '../util/pause.js';
import { expander, type FileVariables, stackExpander } from './interpolate.js';
import {
  blankOutUnread,
  type Detected,
  expandImages,
  type Located,
  locateWarning,
  locating,
  type Placeable,
  specsIn,
  unknownFile,
} from './located.js';
import { ambiguousKeyErrors } from './yaml/late-merges.js';
import { parseDocuments } from './yaml/parse.js';
import { readSource, type SourceText } from './yaml/source-text.js';
import { repeatedKeyError } from './yaml/syntax-error.js';
import { type Document, offsetOf } from './yaml/tree.js';

const MAX_WORKLOADS = 100_000;

export interface FileSettings extends Settings, AbortOptions {
  filename: string | undefined;
  variables: FileVariables;
}

/** A file that has been read, and can be placed once its images are known. */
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

  private constructor(
    readonly source: SourceText,
    private readonly settings: FileSettings,
  ) {}

  /** Fails on the first problem. */
  static async read(input: string | Uint8Array, settings: FileSettings): Promise<DeploymentFile> {
    const file = await DeploymentFile.readAll(input, settings);
    if (file.errors[0]) throw file.errors[0];
    return file;
  }

  /** Leaves the problems in `errors`. */
  static async readAll(input: string | Uint8Array, settings: FileSettings): Promise<DeploymentFile> {
    const pause = pauser(settings.signal);
    const source = readSource(input, settings.filename);
    const file = new DeploymentFile(source, settings);
    let isKnown = false;
    let firstOffset: number | undefined;
    try {
      for await (const document of parseDocuments(source, pause, { blankOut: blankOutUnread })) {
        const { value, start } = document.root;
        if (value === null) continue;
        firstOffset ??= start;
        isKnown = (await file.#addDocument(document, pause)) || isKnown;
      }
    } catch (error) {
      if (!isAboutInput(error) || settings.signal?.aborted) throw error;
      file.errors.push(error);
      file.isParsed = false;
    }
    if (isKnown || file.errors.length > 0) return file;
    const isPath = typeof input === 'string' && /^.*\.(ya?ml|json)$/.test(input);
    const problem = unknownFile(firstOffset === undefined) + (isPath ? " Pass the file's content, not its path." : '');
    file.errors.push(source.error('INVALID_SPEC', firstOffset ?? 0, problem));
    return file;
  }

  get uses(): ImageUse[] {
    return this.placeables.flatMap(({ uses }) => uses);
  }

  /** Gives the function that finds the pull secrets which one of the file's specs names, and which the file holds. */
  pullSecretFinder(): (placeable: Placeable) => Fields[] {
    const finders = new Map(SCHEDULERS.map((one) => [one, one.files.pullSecretFinder?.(this.objects)]));
    return ({ scheduler, object, uses }) => finders.get(scheduler)?.(object, uses) ?? [];
  }

  /** Whether the document is of a kind that we know. */
  async #addDocument(document: Document, pause: Pause): Promise<boolean> {
    const { source } = this;
    const { root } = document;
    this.values.push(root.value);
    const kind = detectWithoutGuess(root.value)?.kind;
    const errorsBefore = this.errors.length;
    const specs = collectErrors(this.errors, () => this.#specsIn(document, kind));
    for (const each of specs ?? []) {
      collectErrors(this.errors, () => this.#add({ source, document, ...each }));
      if (this.placeables.length + this.errors.length > MAX_WORKLOADS) {
        const problem = `The file has more than ${MAX_WORKLOADS.toLocaleString('en')} services and workloads. Split it.`;
        throw source.error('TOO_LARGE', offsetOf(root, each.path), problem);
      }
      await pause();
    }
    for (const { path, message } of kind?.unread?.(root.value) ?? [])
      this.warnings.push(source.warning(offsetOf(root, path), { code: 'NOT_PLACED', message }));
    if (this.errors.length === errorsBefore)
      this.errors.push(...ambiguousKeyErrors(source, document, (value) => this.#placingInputs(value)));
    return specs !== undefined;
  }

  #specsIn({ root, repeatedKey }: Document, kind: Kind | undefined): Detected[] | undefined {
    if (repeatedKey && kind?.refusesRepeatedKeys) throw repeatedKeyError(this.source, repeatedKey);
    try {
      return specsIn(root.value);
    } catch (error) {
      if (!hasCode(error, 'INVALID_SPEC')) throw error;
      throw this.source.error(error.code, offsetOf(root, error.path ?? []), error.message, { path: error.path });
    }
  }

  /** All that decides the placement of a document's specs, so that two readings of it can be compared. */
  #placingInputs(value: unknown): unknown {
    const settings = { ...this.settings, fallback: undefined };
    const inputsOf = (detected: Detected): unknown[] => {
      const { scheduler, object, path } = detected;
      if (isLocalConfig(object)) return [];
      const translation = this.#translate(detected, []);
      const units = typeof translation === 'object' ? findUnits(scheduler, translation.spec, [], settings) : [];
      const inputs = units.map((unit) => {
        const { restrictions, isolation } = scheduler.read(unit, settingsFor(scheduler, settings));
        const uses = unit.uses.map((use) => ({ ...use, usedBy: undefined }));
        return [path, uses, unit.record, narrowedBy(restrictions, ANY_PLATFORM), isolation];
      });
      // An object with no image, such as a RuntimeClass, may still bear on the others.
      const supplied = scheduler.settingsFrom?.([object], settings) ?? settings;
      return sameValue(supplied, settings) ? inputs : [...inputs, supplied];
    };
    return collectErrors([], () => specsIn(value)?.flatMap(inputsOf));
  }

  #translate({ object, scheduler, foreign }: Detected, warnings: Warning[]): Translation | string | undefined {
    const { settings } = this;
    return foreign
      ? foreign.translate(stackExpander(settings), warnings)
      : expandImages(scheduler, object, expander(settings), settings);
  }

  #add(located: Located): void {
    const { object, scheduler } = located;
    const { settings } = this;
    const warnings: Warning[] = [];
    this.objects.push(object);
    if (isLocalConfig(object)) return;
    const translation = locating(located, () => this.#translate(located, warnings));
    if (typeof translation === 'object') {
      const { spec, variableImages, toFilePath } = translation;
      const uses = locating(located, () => findUses(scheduler, spec, settings, variableImages), {
        uses: [],
        toFilePath,
      });
      if (uses.length > 0) {
        this.placeables.push({ uses, warnings, ...located, ...translation });
        return;
      }
    }
    if (typeof translation !== 'string')
      warnings.push(
        ...locating(located, () => warningsWithoutImages(scheduler, translation?.spec ?? object, settings)),
      );
    this.warnings.push(...warnings.map((warning) => locateWarning(located, warning)));
  }
}
