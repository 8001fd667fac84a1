import { invalidSpec, withPlainMessage } from '../errors.js';
import { fleetRanges } from '../image/fleet.js';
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
import type { Settings } from '../placement/settings.js';
import { sameValue } from '../util/data.js';
import { findUnits } from './pipeline.js';
import type { Checkable } from './result.js';
import type { Scheduler, Unit } from './scheduler.js';

/** Checks each node by the scheduler's own rules, and then against the platforms that can run the images. */
export function checkNodes(
  scheduler: Scheduler,
  placed: Checkable<unknown>,
  nodes: readonly unknown[],
  settings: Settings,
): NodeReport {
  const units = findUnits(scheduler, placed.spec, [], settings);

  function checkUnit(unit: Unit): { report: NodeReport; verdicts: CheckedNode<NodeReason>[] } {
    const pod = placed.pods?.find(({ path }) => sameValue(path, unit.part?.path));
    const requirements = pod?.requirements ?? (placed.pods ? undefined : placed.requirements);
    const { check, warnings, imageList, buildLabel } = scheduler.nodeFilter(unit, requirements, settings);
    const wanted = wantedImages(unit.skippedUses ?? unit.uses, placed.images);
    // `images` has those of all the object's pods.
    const own = (placed.images ?? []).filter(({ image }) => !pod || wanted.some((one) => isNamedBy(one, image)));
    const fitOf = fitAfterPlacing(own, requirements);
    const verdicts = nodes.map((raw) => {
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
  const { fleet } = placed.requirements ?? placed.pods?.[0]?.requirements ?? {};
  const outside = outsideFleet(first.verdicts, settings.fleet ? fleetRanges(settings.fleet) : fleet);
  const unplaced = placed.warnings?.filter(({ code }) => code === 'NOT_PLACED') ?? [];
  return { ...report, warnings: [...unplaced, ...outside, ...report.warnings].map(withPlainMessage) };
}

function isNamedBy(wanted: ImageIdentity, image: string): boolean {
  const identity = tryIdentify(image);
  return identity !== undefined && isSameImage(identity, wanted);
}
