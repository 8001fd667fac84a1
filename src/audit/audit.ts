import { invalidOption, withPlainMessage } from '../errors.js';
import type { FleetMember } from '../image/fleet.js';
import type { ImageAnswers } from '../image/source.js';
import { platformName } from '../nodes/verdict.js';
import type { PlacementSettings, Settings } from '../placement/settings.js';
import { detect, wrongKind } from '../schedulers/detect.js';
import { settingsFor } from '../schedulers/pipeline.js';
import type { Scheduler } from '../schedulers/scheduler.js';
import { unique } from '../util/data.js';
import type { Pause } from '../util/pause.js';
import { imageJudge } from './images.js';
import { emptyItem, notAudited, workloadJudge } from './item.js';
import { type Cluster, readCluster } from './nodes.js';
import { type AuditItem, type AuditReport, summarizeAudit } from './result.js';
import { type AuditedWorkload, findWorkloadsIn, usesToResolve } from './workloads.js';

/** What to audit. Nodes may also be among the objects. */
export interface AuditInput {
  objects: readonly unknown[];
  nodes: readonly unknown[];
  target: FleetMember | undefined;
}

/** One scheduler's share of the input. */
interface Part {
  scheduler: Scheduler;
  settings: PlacementSettings;
  cluster: Cluster;
  /** Each with its position in the input. */
  workloads: { at: number; workload: AuditedWorkload }[];
}

/** The objects of a cluster that have been read, and can be judged once their images are known. */
export class Audit {
  readonly #parts: Part[] = [];
  /** The items for the objects that belong to no scheduler. */
  readonly #unread: { at: number; item: AuditItem }[];
  readonly #target: FleetMember | undefined;

  constructor({ objects, nodes: listed, target }: AuditInput, given: Settings) {
    this.#target = target;
    const input = objects.map((object, at) => {
      const { scheduler, kind } = detect(object) ?? {};
      const isNode = scheduler?.cluster.isNode(object) ?? false;
      return { object, at, isNode, scheduler: kind?.role === 'document' ? undefined : scheduler };
    });
    this.#unread = input.flatMap(({ object, at, scheduler }) =>
      scheduler ? [] : { at, item: notAudited(emptyItem({ kind: 'workload', name: '' }), wrongKind(object).message) },
    );
    const nodes = [...listed, ...input.filter(({ isNode }) => isNode).map(({ object }) => object)];
    if (nodes.length === 0 && !given.fleet)
      throw invalidOption('An audit needs nodes to judge by. Put them in the input or in `nodes`, or give `fleet`.');

    // An audit moves no pin and trusts no fallback.
    const asItStands: Settings = { ...given, readsAllKinds: true, pin: false, repin: false, fallback: 'reject' };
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
      this.#parts.push({ scheduler, settings, cluster, workloads });
    }
  }

  get images(): string[] {
    const workloads = this.#parts.flatMap((part) => (part.cluster.isKnown ? part.workloads : []));
    return unique(workloads.flatMap(({ workload }) => usesToResolve(workload).map(({ image }) => image)));
  }

  /** Every platform that is judged: those of the nodes, the fleet and the target. */
  get platforms(): string[] {
    return unique(this.#parts.flatMap(({ cluster }) => cluster.members.map(({ range }) => platformName(range))));
  }

  async judge(answers: ImageAnswers, pause: Pause): Promise<AuditReport> {
    const judged = [...this.#unread];
    for (const { workloads, ...part } of this.#parts) {
      const judgeImage = imageJudge(answers, part.settings, part.cluster.members);
      const judgeWorkload = workloadJudge({ ...part, answers, judgeImage, rules: new Map() });
      for (const { at, workload } of workloads) {
        judged.push({ at, item: withPlainMessages(judgeWorkload(workload)) });
        await pause();
      }
    }
    const items = judged.sort((a, b) => a.at - b.at).map(({ item }) => item);
    return { items, summary: summarizeAudit(items, this.#target && platformName(this.#target.range)) };
  }
}

function withPlainMessages(item: AuditItem): AuditItem {
  const { reasons, blockers, warnings } = item;
  return {
    ...item,
    reasons: reasons.map(withPlainMessage),
    blockers: blockers.map(withPlainMessage),
    warnings: warnings.map(withPlainMessage),
  };
}
