import { invalidOption } from '../errors.js';
import { type FleetMember, fleetRanges } from '../image/fleet.js';
import type { PlatformSet } from '../image/platform-set.js';
import type { ImageAnswers } from '../image/source.js';
import { memberNames } from '../nodes/verdict.js';
import type { ImageUse } from '../placement/identity.js';
import type { PlacementSettings, Settings } from '../placement/settings.js';
import { detect, wrongKind } from '../schedulers/detect.js';
import { settingsFor } from '../schedulers/pipeline.js';
import type { Scheduler } from '../schedulers/scheduler.js';
import { cached, type Fields, unique } from '../util/data.js';
import type { Pause } from '../util/pause.js';
import { imageJudge } from './images.js';
import { emptyItem, notAudited, workloadJudge, type WorkloadJudge } from './item.js';
import { type AuditedCluster, readCluster } from './nodes.js';
import type { Audited } from './result.js';
import type { AuditContext } from './unit.js';
import { type AuditedWorkload, findWorkloadsIn, usesToResolve } from './workloads.js';

/** What to audit. Nodes and their pools may also be among the objects. */
export interface AuditInput {
  objects: readonly unknown[];
  nodes: readonly unknown[];
  target: FleetMember | undefined;
  asksCluster: boolean;
}

/** One scheduler's share of the input. */
interface Part {
  scheduler: Scheduler;
  settings: PlacementSettings;
  cluster: AuditedCluster;
  asksCluster: boolean;
  specs: readonly unknown[];
  /** Each with its position in the input. */
  workloads: { at: number; workload: AuditedWorkload }[];
}

const NO_ANSWERS: ImageAnswers = new Map();

/** The objects of a cluster that have been read, and can be judged once their images are known. */
export class Audit {
  readonly #parts: Part[] = [];
  /** The items for the objects that belong to no scheduler. */
  readonly #unread: Audited[];

  constructor({ objects, nodes: listed, target, asksCluster }: AuditInput, given: Settings) {
    const input = objects.map((object, at) => {
      const { scheduler, kind } = detect(object) ?? {};
      const isNode = Boolean(scheduler?.cluster.poolNodes?.(object) ?? scheduler?.cluster.isNode(object));
      return { object, at, isNode, scheduler: kind?.role === 'document' ? undefined : scheduler };
    });
    this.#unread = input.flatMap(({ object, at, scheduler }) =>
      scheduler ? [] : { at, ...notAudited(emptyItem({ kind: 'workload', name: '' }), wrongKind(object).message) },
    );
    const nodes = [...listed, ...input.filter(({ isNode }) => isNode).map(({ object }) => object)];
    if (nodes.length === 0 && !given.fleet)
      throw invalidOption(
        'An audit needs nodes to judge by. Put them in the input or in `nodes`, or give `cluster` or `fleet`.',
      );

    // An audit moves no pin and trusts no fallback.
    const asItStands: Settings = {
      ...given,
      keepsLimits: true,
      pin: false,
      repin: false,
      fallback: 'reject',
    };
    for (const scheduler of unique(input.flatMap((each) => each.scheduler ?? []))) {
      const own = input.filter((each) => each.scheduler === scheduler && !each.isNode);
      const specs = own.map(({ object }) => object);
      const settings = settingsFor(scheduler, scheduler.settingsFrom?.(specs, asItStands) ?? asItStands);
      // A node of no scheduler is kept, so that the warning about unreadable nodes counts it.
      const ownNodes = nodes.filter((node) => (detect(node)?.scheduler ?? scheduler) === scheduler);
      const cluster = readCluster(scheduler.cluster, ownNodes, settings, target);
      const workloads = findWorkloadsIn(scheduler, specs, settings).flatMap((workload, position) =>
        workload ? { at: own[position]?.at ?? 0, workload } : [],
      );
      this.#parts.push({ scheduler, settings, cluster, asksCluster, specs, workloads });
    }
  }

  /** The images to resolve for each workload, with the pull secrets that it names among the objects. */
  items(): { workload: AuditedWorkload; spec: unknown; uses: ImageUse[]; secrets: Fields[] }[] {
    return this.#parts.flatMap(({ scheduler, cluster, workloads, specs }) => {
      const secretsOf = scheduler.files.pullSecretFinder?.(specs);
      return (cluster.isKnown ? workloads : []).map(({ workload }) => {
        const uses = usesToResolve(workload);
        return { workload, spec: workload.spec, uses, secrets: secretsOf?.(workload.spec, uses) ?? [] };
      });
    });
  }

  /** Every platform that is judged: those of the nodes, the fleet and the target. */
  get platforms(): string[] {
    return memberNames(this.#parts.flatMap(({ cluster }) => cluster.members));
  }

  /** Whether it judges a platform that has no node yet. */
  get hasStandIns(): boolean {
    return this.#parts.some(({ cluster }) => cluster.inventory.nodes.some(({ standsFor }) => standsFor));
  }

  get ranges(): PlatformSet {
    return fleetRanges(this.#parts.flatMap(({ cluster }) => cluster.members));
  }

  /** Each workload has the answers that its own pull secrets got. */
  async judge(answersOf: ReadonlyMap<AuditedWorkload, ImageAnswers>, pause: Pause): Promise<Audited[]> {
    const judged = [...this.#unread];
    for (const { workloads, ...part } of this.#parts) {
      const judges = new Map<ImageAnswers, WorkloadJudge>();
      const rules: AuditContext['rules'] = new Map();
      for (const { at, workload } of workloads) {
        const answers = answersOf.get(workload) ?? NO_ANSWERS;
        const judgeWorkload = cached(judges, answers, () => {
          const judgeImage = imageJudge(answers, part.settings, part.cluster.members);
          return workloadJudge({ ...part, answers, judgeImage, rules });
        });
        judged.push({ ...judgeWorkload(workload), at, spec: workload.spec, manager: workload.id && workload.manager });
        await pause();
      }
    }
    return judged.sort((a, b) => a.at - b.at);
  }
}
