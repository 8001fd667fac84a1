import type { Warning } from '../errors.js';
import type { FleetMember } from '../image/fleet.js';
import type { ClusterNode } from '../nodes/inventory.js';
import type { Verdict } from '../nodes/verdict.js';
import type { ImageUse } from '../placement/identity.js';
import type { PlacementSettings } from '../placement/settings.js';
import type { Unit } from './scheduler.js';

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
  /** It is a task or a pod. */
  isTask: boolean;
  /** The node that it is on, if it is a task or a pod. */
  node?: string | undefined;
  /** It cannot be updated, so it gets no fix. */
  isReadOnly?: boolean;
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
  readNode(object: unknown, settings: PlacementSettings & S): ClusterNode | undefined;
  /** Made-up nodes of this platform. With a name, they fail the rules that ask for one particular node. */
  standIns(member: FleetMember, name: string | undefined, settings: PlacementSettings & S): unknown[];
  describe(object: unknown): Resource;
  /**
   * Whether a resource is part of the workload `root`, through its direct owner `parent`. If so, this gives the images
   * that it adds to each of the root's units.
   */
  fold(child: Found<U>, parent: Found<U>, root: Found<U>): Map<U, ImageUse[]> | undefined;
  /** Equal for two units that differ in nothing that chooses nodes, apart from their images. */
  rulesKey(unit: U): string;
  /** A live task as it would be made anew, if its spec names the node that it has. */
  unbound?(unit: U): U;
  /** It has a task on each node that its selectors match, so it is fine for them to match none. */
  isDaemon(unit: U): boolean;
  /** The settings for a fix. They keep what an earlier placement added under options that the audit was not given. */
  settingsFor(unit: U, settings: PlacementSettings & S): PlacementSettings & S;
  /** Other settings to try, if a placement with these still admits an unfit node. `members` has every platform in use. */
  stricterSettings?(settings: PlacementSettings & S, members: readonly FleetMember[]): (PlacementSettings & S)[];
  /** The `previous` to fix a unit with. `hasStray` says that one of its tasks is on an unfit node. */
  previousFor?(unit: U, hasStray: boolean): U;
  /** Whether a new placement replaces the tasks or pods on fit nodes. */
  restarts(spec: unknown, running: Running): boolean;
  /** What else there is to say about a unit on these nodes. */
  warnings?(unit: U, verdicts: readonly Verdict[]): Warning[];
}
