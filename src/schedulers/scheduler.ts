import type { FieldPath, Warning } from '../errors.js';
import type { PlatformSet } from '../image/platform-set.js';
import type { Isolation } from '../image/windows.js';
import type { NodeTest } from '../nodes/inventory.js';
import type { ImageListFormat } from '../nodes/locality.js';
import type { HistoryEntry, ImageDecision } from '../placement/decision.js';
import type { ImageUse } from '../placement/identity.js';
import type { Plan } from '../placement/plan.js';
import type { PlacementSettings, Restriction } from '../placement/settings.js';
import type { Fields } from '../util/data.js';
import type { Edit } from '../util/edits.js';
import type { NodeRequirements } from './result.js';

/** One thing that is placed as a whole: a Swarm service, or one pod template. */
export interface Unit {
  /** Its images. A unit with none is left as it is. */
  uses: ImageUse[];
  /** Our record in it, if it has one. Only its scheduler reads that. */
  record?: object | undefined;
  /** It shows that it exists already, as a Kubernetes object does by its `uid`. */
  isLive?: boolean;
  /** The images of a unit that is skipped. Its `uses` are then empty. */
  frozenUses?: ImageUse[];
  /** What was wrong with our record in it, if anything. */
  warnings: Warning[];
  /** For one of several units that an object may have: where it is, and a name that lasts when their order changes. */
  part?: { path: FieldPath; key: string } | undefined;
}

/** What the user wrote in a unit, once our earlier edits are undone. */
export interface Reading {
  restrictions: Restriction[];
  /** Rules that hold now and that a placement replaces, such as the `Platforms` of Docker's client. */
  replaced?: Restriction[];
  isolation: Isolation;
  warnings: Warning[];
}

/** A plan in the scheduler's own terms. */
export interface Written {
  /** Their paths start at the object that holds the unit. */
  edits: Edit[];
  warnings: Warning[];
  /** What the node check will need, and cannot read from the spec. */
  requirements?: Omit<NodeRequirements, 'hosts' | 'fleet' | 'isolation'>;
}

/** The placement that a live unit has and cannot change. */
export interface FixedPlacement extends Written {
  ranges: PlatformSet;
  /** The live names of the unit's images, in the order of its `uses`. */
  images: string[];
  /** It has the same images as the live unit, so it stays as it is even if they do not resolve. */
  isUnchanged: boolean;
  /** It was not placed for these images, so it is an error if they cannot run on `hosts`. */
  mustFit: boolean;
  /** The result may be used to create the object anew, so `repin` is free to change it. */
  mayBeReplaced: boolean;
  /** Whether the scheduler would take these edits in place of `edits`, as some live objects allow in part. */
  accepts(edits: readonly Edit[]): boolean;
}

/** The scheduler's own rules for choosing nodes, prepared for one unit. */
export interface NodeFilter extends NodeTest {
  imageList: ImageListFormat;
  buildLabel: string;
  warnings: Warning[];
}

/** All that the pipeline needs to know about Swarm, Kubernetes or another scheduler. No method does I/O. */
export interface Scheduler<
  U extends Unit = Unit,
  R extends Reading = Reading,
  S extends PlacementSettings = PlacementSettings,
> {
  /** Checks and parses the options. `settingsReader` makes the part that all schedulers share. */
  readSettings(options: object): S;
  /** Checks an object and finds its units. `at` is where the object is, for errors. */
  find(object: unknown, at: FieldPath, options: object): U[];
  /** Whether the whole object has the skip mark. */
  isSkipped?(object: unknown): boolean;
  /** Warns of the images that an object names outside its units. */
  unplaced?(object: unknown, units: readonly U[], options: object): Warning[];
  read(unit: U, settings: S): R;
  /** The images that our record in the unit describes. */
  recorded(unit: U, isolation: Isolation): HistoryEntry[];
  /** What a fallback's `rules` say about platforms. */
  fallbackRestrictions?(rules: unknown, settings: S): Restriction[];
  write(reading: R, plan: Plan, previous: U | undefined): Written;
  /** For a unit that is live, and whose placement the scheduler would refuse to change. */
  fixedPlacement?(reading: R, previous: U | undefined): FixedPlacement | undefined;
  nodeFilter(unit: U, requirements: NodeRequirements | undefined, options: Fields): NodeFilter;
  /** Whether its objects can come in a `List`. */
  hasLists?: boolean;
  /** Adds the options that other objects of the same list or file supply. */
  optionsFrom?<O extends object>(objects: readonly unknown[], options: O): O;
}

/** What the pipeline makes of one unit. */
export interface UnitResult {
  /** Where it is, if its object may have several. */
  path?: FieldPath;
  edits: Edit[];
  images: ImageDecision[];
  warnings: Warning[];
  requirements: NodeRequirements;
}

/** Expands the variables in a file's text. `path` is the field that holds the text, for errors. */
export type Expand = (text: string, path: FieldPath) => string;

/** A service or an object of a file, as a spec that its scheduler takes, and the way back to the file. */
export interface Translation {
  /** With variables expanded. */
  spec: object;
  /** What the images that the file writes with a variable expand to. */
  variableImages: readonly string[];
  /** Turns the edits that gave the spec `placed` into edits of the file's own object. */
  toFileEdits: (edits: readonly Edit[], placed: object) => Edit[];
  /** Where the file's own object has a field of `spec`. */
  toFilePath: (path: FieldPath) => FieldPath;
}
