import { invalidSpec, withPlainMessage } from '../errors.js';
import { fleetRanges, fleetOption } from '../image/fleet.js';
import { wantedImages } from '../nodes/locality.js';
import { causeOf, fitAfterPlacing, type NodeReason, toReason } from '../nodes/reasons.js';
import {
  type CheckedNode,
  combinedReport,
  nodeReport,
  type NodeReport,
  outsideFleet,
  withIncompatibility,
} from '../nodes/report.js';
import { type ImageIdentity, isSameImage, tryIdentify } from '../placement/identity.js';
import { isFields, isList, sameValue } from '../util/data.js';
import { plainObject, readOption, satisfying } from '../util/options.js';
import type { Checkable } from './result.js';
import type { Scheduler, Unit } from './scheduler.js';

const placedSchema = satisfying(
  (placed) => isFields(placed) && isFields(placed.spec) && (!placed.kind || isList(placed.images)),
  'the result of placing, or `{ spec }`, not the spec itself',
);
const nodesSchema = satisfying<readonly unknown[]>(isList, 'given as a list, as the API returns them');

/** Checks each node by the scheduler's own rules, and then against the hosts that can run the images. */
export function checkNodes(
  scheduler: Scheduler,
  placed: Checkable<unknown>,
  nodes: unknown,
  options: object,
): NodeReport {
  const fields = readOption(plainObject, options);
  readOption(placedSchema, placed, 'placed');
  const list = readOption(nodesSchema, isFields(nodes) ? nodes.items : nodes, 'nodes');
  const carried = placed.requirements ?? placed.pods?.[0]?.requirements;
  const members = readOption(fleetOption, fields.fleet, 'fleet');
  // Checking changes nothing, so it reads every custom kind that we know.
  const units = scheduler.find(placed.spec, [], {
    customResources: fields.customResources ?? carried?.customResources ?? true,
  });

  function checkUnit(unit: Unit): { report: NodeReport; verdicts: CheckedNode<NodeReason>[] } {
    const pod = placed.pods?.find(({ path }) => sameValue(path, unit.part?.path));
    const requirements = pod?.requirements ?? (placed.pods ? undefined : placed.requirements);
    const { check, warnings, imageList, buildLabel } = scheduler.nodeFilter(unit, requirements, fields);
    const wanted = wantedImages(unit.frozenUses ?? unit.uses, placed.images);
    // `images` has those of all the object's pods.
    const own = (placed.images ?? []).filter(({ image }) => !pod || wanted.some((one) => isNamedBy(one, image)));
    const fitOf = fitAfterPlacing(own, requirements);
    const verdicts = list.map((raw) => {
      const node = withIncompatibility(check(raw), requirements?.hosts);
      return { ...node, reasons: node.reasons.map((one) => toReason(one, causeOf(one, fitOf(node.platform)))) };
    });
    const report = nodeReport(verdicts, { ranges: requirements?.hosts, wanted, imageList, buildLabel });
    return { verdicts, report: { ...report, warnings: [...warnings, ...report.warnings].map(withPlainMessage) } };
  }
  const checks = units.map((unit, at) => ({ path: unit.part?.path ?? [at], ...checkUnit(unit) }));
  const [first] = checks;
  if (!first)
    throw invalidSpec(
      [],
      'is not one workload. Check the workloads of a list one at a time, and describe a custom kind in `customResources`',
    );
  const report = checks.length === 1 ? first.report : combinedReport(checks);
  const outside = outsideFleet(first.verdicts, members ? fleetRanges(members) : carried?.fleet);
  const unplaced = placed.warnings?.filter(({ code }) => code === 'NOT_PLACED') ?? [];
  return { ...report, warnings: [...unplaced, ...outside, ...report.warnings].map(withPlainMessage) };
}

function isNamedBy(wanted: ImageIdentity, image: string): boolean {
  const identity = tryIdentify(image);
  return identity !== undefined && isSameImage(identity, wanted);
}
