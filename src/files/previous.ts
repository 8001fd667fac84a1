import { types } from 'node:util';
import { invalidOption, type Warning } from '../errors.js';
import { counterpartFinder, type NamedObject } from '../schedulers/counterparts.js';
import { objectsIn, withImpliedFields } from '../schedulers/detect.js';
import type { Scheduler } from '../schedulers/scheduler.js';
import { cached, isFields, isList, uniqueBy } from '../util/data.js';
import { listSome } from '../util/text.js';
import { type ClusterFileSettings, readClusterFile } from './cluster-file.js';
import type { Placeable } from './located.js';

/** Gives what a service or a workload was before, if `previous` has it. */
export type FindPrevious = (placeable: Placeable) => { previous: unknown; warnings: Warning[] };

/** Reads the `previous` option of a file: the content of other files, or live objects. */
export async function readPrevious(given: unknown, settings: ClusterFileSettings): Promise<unknown[]> {
  const objects: unknown[][] = [];
  for (const each of given ? [given].flat() : []) {
    if (typeof each === 'string' || types.isUint8Array(each)) {
      // Before the first deployment there is nothing to list. A variable of the last file may no longer be set.
      objects.push((await readClusterFile(each, { ...settings, isLenient: true })).objects);
    } else if (isFields(each) || isList(each)) {
      objects.push(objectsIn(each));
    } else {
      throw invalidOption("`previous` must be a file's content, or live objects.", ['previous']);
    }
  }
  return objects.flat();
}

export function previousFinder(objects: readonly unknown[]): FindPrevious {
  const finders = new Map<Scheduler, ReturnType<typeof counterpartFinder>>();
  return (placeable) => {
    const { scheduler, foreign } = placeable;
    const counterpartsOf = cached(finders, scheduler, () => counterpartFinder(namedSpecs(scheduler, objects)));
    const wanted = foreign?.name ?? scheduler.identify(withImpliedFields(placeable));
    const exact = counterpartsOf(wanted);
    // The last file may have left its namespace to the tool that deploys it. The same object may also be in several files.
    const found =
      exact.length > 0
        ? uniqueBy(exact, ({ name }) => String(name.namespace))
        : counterpartsOf({ ...wanted, namespace: undefined }).filter(({ name }) => !name.namespace);
    if (found.length <= 1) return { previous: found[0]?.object, warnings: [] };
    const shown = found.slice(0, 5).map(({ name }) => String(name.namespace));
    const message = `It is deployed in several namespaces or stacks (${listSome(shown, 5, found.length)}), so none was used. Name or list only the one that you deploy to.`;
    return { previous: undefined, warnings: [{ code: 'OPTION_IGNORED', message }] };
  };
}

/** The specs among the live objects that are this scheduler's, with their names. */
function namedSpecs(scheduler: Scheduler, objects: readonly unknown[]): NamedObject[] {
  // A live object is passed on whole, since it may also have the spec that ran before.
  const holders = new Map<unknown, unknown>();
  for (const object of objects) {
    const kind = scheduler.recognise(object);
    if (kind?.role === 'spec') holders.set(object, object);
    if (kind?.role === 'live') for (const member of kind.members?.(object) ?? []) holders.set(member.object, object);
  }
  const specs = [...holders.keys()];
  const named =
    scheduler.files.namesOf?.(specs) ?? specs.map((object) => ({ name: scheduler.identify(object), object }));
  return named.map(({ name, object }) => ({ name, object: holders.get(object) }));
}
