import * as v from 'valibot';
import { invalidOption, withPlainMessage } from '../errors.js';
import { type FleetMember, fleetOption, targetOption } from '../image/fleet.js';
import type { ImageAnswers } from '../image/source.js';
import { platformName } from '../nodes/verdict.js';
import type { PlacementSettings } from '../placement/settings.js';
import { objectsIn } from '../schedulers/list.js';
import { type Fields, isFields, isList, unique } from '../util/data.js';
import { readOption, satisfying } from '../util/options.js';
import type { Pause } from '../util/pause.js';
import { imageJudge } from './images.js';
import { workloadJudge } from './item.js';
import { type Cluster, readCluster } from './nodes.js';
import { type AuditItem, type AuditReport, summarizeAudit } from './result.js';
import { type Audited, auditedAs } from './schedulers.js';
import { type AuditedWorkload, findWorkloadsIn, usesToResolve } from './workloads.js';

const ownOptionsSchema = v.object({ target: targetOption, fleet: fleetOption });

const objectsSchema = satisfying(
  (given) => isList(given) || isFields(given),
  'a list of objects, as the API returns them',
);

interface Part extends Audited {
  options: Fields;
  settings: PlacementSettings;
  cluster: Cluster;
  /** Each with its position in the input. */
  workloads: { at: number; workload: AuditedWorkload }[];
}

/** The objects of a cluster that have been read, and can be judged once their images are known. */
export class Audit {
  readonly #parts: Part[] = [];
  readonly #target: FleetMember | undefined;

  constructor(specs: unknown, given: Fields) {
    const { target, fleet } = readOption(ownOptionsSchema, given);
    this.#target = target;
    const input = objectsIn(readOption(objectsSchema, specs, 'specs')).map((object, at) => {
      const audited = auditedAs(object);
      return { object, at, audited, isNode: audited.reader.isNode(object) };
    });
    const nodes = [
      ...objectsIn(readOption(objectsSchema, given.nodes ?? [], 'nodes')),
      ...input.filter(({ isNode }) => isNode).map(({ object }) => object),
    ];
    if (nodes.length === 0 && !fleet) {
      throw invalidOption('An audit needs nodes to judge by. Put them in the input or in `nodes`, or give `fleet`.');
    }

    for (const audited of unique(input.map((each) => each.audited))) {
      const { scheduler, reader } = audited;
      const own = input.filter((each) => each.audited === audited && !each.isNode);
      const objects = own.map(({ object }) => object);
      const options = asItStands(scheduler.optionsFrom?.(objects, given) ?? given);
      const settings = scheduler.readSettings(options);
      const cluster = readCluster(
        reader,
        nodes.filter((node) => auditedAs(node) === audited),
        settings,
        target,
      );
      const workloads = findWorkloadsIn(audited, objects, options).flatMap((workload, position) =>
        workload ? { at: own[position]?.at ?? 0, workload } : [],
      );
      this.#parts.push({ ...audited, options, settings, cluster, workloads });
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
    const judged: { at: number; item: AuditItem }[] = [];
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

/** An audit moves no pin and trusts no fallback. It changes nothing, so it reads every custom kind that we know. */
function asItStands(options: Fields): Fields {
  const { customResources: described } = options;
  // A value of a wrong type is passed on, so that the scheduler reports it.
  const isOnOrOff = typeof (described ?? false) === 'boolean';
  const customResources = isFields(described) ? { '*': true, ...described } : isOnOrOff ? true : described;
  return { ...options, customResources, pin: false, repin: false, fallback: 'reject' };
}
