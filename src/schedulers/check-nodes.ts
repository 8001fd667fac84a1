import { isFields, isList } from '../data.js';
import { invalidSpec } from '../errors.js';
import { wantedImages } from '../nodes/locality.js';
import { type NodeReport, nodeReport } from '../nodes/report.js';
import { plainObject, readOption, satisfying } from '../options.js';
import type { Checkable } from './result.js';
import type { Scheduler } from './scheduler.js';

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
  const [unit, another] = scheduler.find(placed.spec, []);
  if (!unit || another) throw invalidSpec([], 'is not one workload. Check the workloads of a list one at a time');

  const { check, warnings, ...format } = scheduler.nodeFilter(unit, placed.requirements, fields);
  const wanted = wantedImages(unit.uses, placed.images);
  const report = nodeReport(list.map(check), { hosts: placed.requirements?.hosts, wanted, ...format });
  return { ...report, warnings: [...warnings, ...report.warnings] };
}
