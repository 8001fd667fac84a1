import type { FieldPath, Warning } from '../errors.js';
import type { FleetMember } from '../image/fleet.js';
import type { PlatformSet } from '../image/platform-set.js';
import type { Isolation } from '../image/windows.js';
import type { ClusterNode, NodeTest } from '../nodes/inventory.js';
import type { ImageListFormat } from '../nodes/locality.js';
import type { Verdict } from '../nodes/verdict.js';
import type { HistoryEntry, ImageDecision } from '../placement/decision.js';
import type { ImageUse } from '../placement/identity.js';
import type { Notes } from '../placement/notes.js';
import type { Plan } from '../placement/plan.js';
import type { PlacementSettings, Restriction, Settings } from '../placement/settings.js';
import type { Fields } from '../util/data.js';
import type { Edit } from '../util/edits.js';
import type { NamedObject, ObjectName } from './counterparts.js';
import type { Difference } from './difference.js';
import type { NodeRequirements } from './result.js';

/** One thing that is placed as a whole: a Swarm service, or one pod template. */
export interface Unit {
  /** Its images. A unit with none is left as it is. */
  uses: ImageUse[];
  /** Our record in it, if it has one. Only its scheduler reads that. */
  record?: object | undefined;
  notes?: Notes | undefined;
  /** It shows that it exists already, as a Kubernetes object does by its `uid`. */
  isLive?: boolean;
  /** The images of a unit that is skipped. Its `uses` are then empty. */
  skippedUses?: ImageUse[];
  /** What was wrong with our record in it, if anything. */
  warnings: Warning[];
  /** For one of several units that an object may have: where it is, and a name that lasts when their order changes. */
  part?: { path: FieldPath; key: string } | undefined;
}

/** A unit to place, with the versions of it that are known. */
export interface Placing {
  /** The object that holds the unit. */
  object: unknown;
  unit: Unit;
  /** The same unit in the live object. */
  previous: Unit | undefined;
  /** The same unit as it ran before that. */
  past?: Unit | undefined;
  /** An audit has found a reason to change the unit, so its live placement is not kept. */
  isFix?: boolean;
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
  /** It was not placed for these images, so it is an error if they cannot run on `ranges`. */
  mustFit: boolean;
  /** The caller may delete and recreate the object, so `repin` may change it. */
  mayBeReplaced: boolean;
  /** Whether the scheduler would take these edits in place of `edits`, as some live objects allow in part. */
  accepts(edits: readonly Edit[]): boolean;
}

/** What an update does to a live unit. */
export interface UpdateRules<U extends Unit = Unit, R extends Reading = Reading, S = unknown> {
  /**
   * The edits that give a unit the placement and the record of `live`; `undefined` if the user's own rules have
   * changed. If `isBlind`, we could not look at the images, so not even a note changes.
   */
  keep(reading: R, plan: Plan, live: U, isBlind: boolean): Edit[] | undefined;
  /** Compares the parts that running tasks or pods are replaced for. */
  compare(unit: U, live: U): Difference;
  /** Leaving a field out of an update removes it. The tasks then restart anyway, so we write the full placement. */
  replacesWholeSpec?: boolean;
  /** Whether to write `placed` in place of `kept`, if the nodes that they admit do not decide that. */
  hasReason?(kept: U, placed: U, settings: PlacementSettings & S): boolean | undefined;
  /** Any update runs it again, even one of a label. */
  rerunsAtUpdate?(live: U): boolean;
  /** `live` is `undefined` if it ran other images, and nothing more is known. `plan` is absent for a fixed unit. */
  restarts(placed: U, live: U | undefined, plan: Plan | undefined): boolean | undefined;
}

/** The scheduler's own rules for choosing nodes, prepared for one unit. */
export interface NodeFilter extends NodeTest {
  imageList: ImageListFormat;
  buildLabel: string;
  warnings: Warning[];
}

/** All that the library needs to know about Swarm, Kubernetes or another scheduler. No method does I/O. `S` is its own settings. */
export interface Scheduler<U extends Unit = Unit, R extends Reading = Reading, S = unknown> {
  /** For messages. */
  name: string;
  /** Says by its keys what a value is, if it is one of this scheduler's. */
  recognise(value: unknown): Kind | undefined;
  identify(spec: unknown): ObjectName;
  files: FileRules;
  cluster: ClusterReader<U, S>;

  defaultPin: PlacementSettings['pin'];
  pinsShortNames?: boolean;
  usesContainerd?: boolean;
  /** A workload that fits no node may make the cluster add one. */
  autoscales?: boolean;
  /** What to do about an image that was built on a node and never pushed, as a sentence. */
  localBuildAdvice?: string;
  /** The field of a fallback that holds rules in this scheduler's own terms. */
  fallbackField?: string;
  /** Adds the settings that other objects of the same list or file supply. */
  settingsFrom?(objects: readonly unknown[], settings: Settings & S): Settings & S;

  /** Checks a spec and finds its units. `at` is where the spec is, for errors. */
  find(spec: unknown, at: FieldPath, settings: Settings & S): U[];
  /** Whether the whole spec has the skip mark. */
  isSkipped?(spec: unknown): boolean;
  /** Warns of the images that a spec names outside its units. */
  unplaced?(spec: unknown, units: readonly U[], settings: Settings & S): Warning[];
  read(unit: U, settings: PlacementSettings & S): R;
  /** The images that our record in the unit describes. */
  recorded(unit: U, isolation: Isolation): HistoryEntry[];
  /** What a fallback's `rules` say about platforms. */
  fallbackRestrictions?(rules: unknown, settings: Settings & S): Restriction[];
  write(reading: R, plan: Plan, previous: U | undefined): Written;
  /** Without these, a live unit is placed like any other. */
  updates?: UpdateRules<U, R, S>;
  /** For a unit that is live, and whose placement the scheduler would refuse to change. */
  fixedPlacement?(reading: R, previous: U | undefined): FixedPlacement | undefined;
  nodeFilter(unit: U, requirements: NodeRequirements | undefined, settings: Settings & S): NodeFilter;
}

/** What a scheduler takes a value for. */
export interface Kind {
  /** Completes "The spec is …", for a caller who gave it to the wrong function. It ends with what to do. */
  advice: string;
  /**
   * A `spec` is placed as it is, and a `list` item by item. A `live` object is what a cluster's API returns, where
   * that is more than a spec. A `document` is placed only as the text of a file.
   */
  role: 'spec' | 'list' | 'live' | 'document';
  /** It lacks the key that would prove what it is. A function takes it, but a file does not. */
  isGuess?: boolean;
  /** The specs in it, unless it is one itself. */
  members?(value: unknown): Member[];
  /** The spec that a live object had before its present one. */
  pastSpec?(value: unknown): unknown;
  /** Whether a file that was found in a folder is placed for this document. A string is a reason not to, for the user. */
  isPlacedInFolder?(value: unknown, file: { name: string; isHelmValues: boolean }): boolean | string;
  /** The tool that deploys it refuses a key that is repeated. Otherwise the last one counts, as Helm charts expect. */
  refusesRepeatedKeys?: boolean;
  /** That tool lets a later `<<` replace a key, against the rules of YAML. */
  mergesLate?: boolean;
  /** About the parts of a document that are not read. */
  unread?(value: unknown): { path: FieldPath; message: string }[];
}

/** A spec inside a list, a live object or a document. */
export interface Member {
  object: unknown;
  path: FieldPath;
  /** The fields that it leaves out because its list implies them. */
  implied?: Fields | undefined;
  /** For a member that is written in another format than its scheduler's specs. */
  foreign?: ForeignFormat | undefined;
}

/** The way from a member of a document, such as a service of a stack file, to a spec. */
export interface ForeignFormat {
  /** The scheduler, limited to what this format can express. */
  scheduler: Scheduler;
  name: ObjectName;
  /** Gives the spec, or else why there is none, as in "has no image". The paths in its errors start at the member. */
  translate(expand: Expand, warnings: Warning[]): Translation | string;
}

/** What it takes to place a scheduler's files, beside their kinds. */
export interface FileRules {
  /** For the error about a file of no known kind, as in "a stack file (with `services`)". */
  titles: readonly string[];
  /** Each of its files matches this, so the others in a folder need no parsing. */
  mayMatch: RegExp;
  /** A file that matches this is one of its own, so a syntax error in it is reported. */
  mustMatch: RegExp;
  /** Blanks out the long parts of a text that need no parsing. The length stays the same. */
  blankOut?(text: string): string;
  /** The names by which a file finds these live specs. By default, each has the one that `identify` gives. */
  namesOf?(live: readonly unknown[]): NamedObject[];
  /** Gives the function that finds the pull secrets, among a file's objects, that one of its specs names. */
  pullSecretFinder?(objects: readonly unknown[]): (spec: unknown, uses: readonly ImageUse[]) => Fields[];
}

/** What the pipeline makes of one unit. */
export interface UnitResult {
  /** Where it is, if its object may have several. */
  path?: FieldPath;
  edits: Edit[];
  images: ImageDecision[];
  warnings: Warning[];
  requirements: NodeRequirements;
  restarts?: boolean | undefined;
}

/** Expands the variables in a file's text. `path` is the field that holds the text, for errors. */
export type Expand = (text: string, path: FieldPath) => string;

/** A service or an object of a file, as a spec that its scheduler takes, and the way back to the file. */
export interface Translation {
  /** With variables expanded. */
  spec: object;
  /** The expanded names of the images that the file writes with a variable. */
  variableImages: readonly string[];
  /** Turns the edits that gave the spec `placed` into edits of the file's own object. */
  toFileEdits: (edits: readonly Edit[], placed: object) => Edit[];
  /** Where the file's own object has a field of `spec`. */
  toFilePath: (path: FieldPath) => FieldPath;
}

/** A service, a task or a Kubernetes object in the input of an audit. */
export interface Resource {
  kind: string;
  name: string;
  namespace?: string | undefined;
  /** What its scheduler places. */
  spec: unknown;
  /** Its id, if it exists in a cluster. */
  id: string | undefined;
  /** How an owner without an id is named. */
  key?: string;
  owners: readonly { id: string | undefined; key?: string; title: string }[];
  /** The tool that deploys it, and that a change made through the API would fight, as in "the Helm release shop/web". */
  manager?: string | undefined;
  /** Sorts by age. */
  createdAt?: string | undefined;
  /** It is a task or a pod. */
  isTask: boolean;
  /** The node that it is on, if it is a task or a pod. */
  node?: string | undefined;
  /** It cannot be updated, so it gets no fix. */
  isImmutable?: boolean;
  /** It has finished, or has been replaced, so it runs nothing now. */
  isOver: boolean;
}

/** A resource with its units. */
export interface Found<U extends Unit = Unit> extends Resource {
  units: readonly U[];
}

/** What is running when an update is applied. */
export interface Running {
  /** The specs of the tasks or pods on fit nodes; `undefined` if the input has none on any node. */
  onFitNodes: readonly unknown[] | undefined;
  /** The update closes a fit node that has a task, or may have one. */
  losesFitNode: boolean;
}

/** What an audit needs to know about a scheduler's nodes and live objects. No method does I/O. */
export interface ClusterReader<U extends Unit = Unit, S = unknown> {
  /** Whether the object is one of this scheduler's nodes. */
  isNode(object: unknown): boolean;
  /** `undefined` if the node does not say its platform. */
  readNode(object: unknown, settings: Settings & S): ClusterNode | undefined;
  /** The scheduler's own settings that these nodes imply. */
  impliedSettings?(nodes: readonly ClusterNode[], settings: Settings & S): Partial<S>;
  /** The id of the node that a unit names in place of being scheduled. */
  namedNode?(unit: U): string | undefined;
  /** Made-up nodes of this platform. With a name, they fail the rules that ask for one particular node. */
  standIns(member: FleetMember, name: string | undefined, settings: PlacementSettings & S): unknown[];
  /** The nodes that an autoscaler's pool may add, one of each platform. `undefined` if the object is no such pool. */
  poolNodes?(object: unknown): unknown[] | undefined;
  describe(object: unknown): Resource;
  /**
   * Whether a resource is part of the workload `root`, through its direct owner `parent`. If so, this gives the images
   * that it adds to each of the root's units.
   */
  fold(child: Found<U>, parent: Found<U>, root: Found<U>): Map<U, ImageUse[]> | undefined;
  /** If the webhook has placed this task of a unit, gives the unit with what that added beside its rules. */
  asAdmitted?(unit: U, task: Found<U>, parent: Found<U>): U | undefined;
  /** Equal for two units that differ in nothing that chooses nodes, apart from their images. */
  rulesKey(unit: U): string;
  /** A live task's unit without the node that it was assigned to. */
  unbound?(unit: U): U;
  /** It runs a task on each node that its selectors match, so matching no node is not a fault. */
  isDaemon(unit: U): boolean;
  /** The settings for a fix. They keep what an earlier placement added under options that the audit was not given. */
  settingsFor(unit: U, settings: PlacementSettings & S): PlacementSettings & S;
  /** The `previous` to fix a unit with. `hasMisplacedTask` says that one of its tasks is on an unfit node. */
  previousFor?(unit: U, hasMisplacedTask: boolean): U;
  /** Whether a new placement replaces the tasks or pods on fit nodes. */
  restarts(spec: unknown, running: Running): boolean;
  /** What else there is to say about a unit on these nodes. */
  warnings?(unit: U, verdicts: readonly Verdict[]): Warning[];
}
