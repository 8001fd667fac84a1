import { types } from 'node:util';
import { PlacementError, type Warning } from '../errors.js';
import { counterpartFinder, type NamedObject, nameOf, type ObjectName } from '../schedulers/counterparts.js';
import { kindOf } from '../schedulers/kind.js';
import { itemKind, objectsIn } from '../schedulers/list.js';
import { getIn, isFields, isList, textIn, uniqueBy, valueAt } from '../util/data.js';
import { listSome } from '../util/text.js';
import { type ClusterFileOptions, readClusterFile } from './cluster-file.js';
import type { Placeable } from './located.js';

/** Gives what a service or a workload was before, if `previous` has it. */
export type FindPrevious = (placeable: Placeable) => { previous: unknown; warnings: Warning[] };

const STACK_LABEL = 'com.docker.stack.namespace';
const [SERVICE, STACK_SERVICE] = ['service', 'service of a stack'];

/** Reads the `previous` option of a file: the content of another file, or live objects. */
export async function readPrevious(given: unknown, options: ClusterFileOptions): Promise<unknown[]> {
  const objects: unknown[][] = [];
  for (const each of given ? [given].flat() : []) {
    if (typeof each === 'string' || types.isUint8Array(each)) {
      // Before the first deployment there is nothing to list. A variable of the last file may no longer be set.
      objects.push((await readClusterFile(each, { ...options, isLenient: true })).objects);
    } else if (isFields(each) || isList(each)) {
      objects.push(objectsIn(each));
    } else {
      throw new PlacementError('INVALID_SPEC', `\`previous\` must be a file's content, or live objects.`);
    }
  }
  return objects.flat();
}

export function previousFinder(objects: readonly unknown[]): FindPrevious {
  if (objects.length === 0) return () => ({ previous: undefined, warnings: [] });
  const specs = objects.map((object) => (kindOf(object) === 'inspected service' ? getIn(object, ['Spec']) : object));
  const hasStacks = specs.some((spec) => textIn(spec, ['Labels', STACK_LABEL]));
  const counterpartsOf = counterpartFinder(specs.flatMap((spec) => namesOf(spec, hasStacks)));
  return (placeable) => {
    const wanted = nameInFile(placeable);
    const exact = counterpartsOf(wanted);
    // The last file may have left its namespace to kubectl. The same object may also be in several files.
    const found =
      exact.length > 0
        ? uniqueBy(exact, ({ name }) => String(name.namespace))
        : counterpartsOf({ ...wanted, namespace: undefined }).filter(({ name }) => !name.namespace);
    if (found.length <= 1) return { previous: found[0]?.object, warnings: [] };
    const places = listSome(
      found.slice(0, 5).map(({ name }) => String(name.namespace)),
      5,
      found.length,
    );
    const message = `\`previous\` has it in several namespaces or stacks (${places}), so none was used. List only the one that you deploy to.`;
    return { previous: undefined, warnings: [{ code: 'OPTION_IGNORED', message }] };
  };
}

/** A live service can be found by two names: `shop_web`, or `web` in the file of the stack `shop`. */
function namesOf(object: unknown, hasStacks: boolean): NamedObject[] {
  if (kindOf(object) !== 'service') return [{ name: nameOf(object), object }];
  const name = textIn(object, ['Name']);
  const namespace = textIn(object, ['Labels', STACK_LABEL]);
  const inStack = namespace ? name?.slice(namespace.length + 1) : hasStacks ? undefined : name;
  return [
    { name: { kind: SERVICE, name }, object },
    ...(inStack === undefined ? [] : [{ name: { kind: STACK_SERVICE, name: inStack, namespace }, object }]),
  ];
}

function nameInFile({ object, name, translate, document, path }: Placeable): ObjectName {
  if (translate) return { kind: STACK_SERVICE, name };
  if (kindOf(object) === 'service') return { kind: SERVICE, name };
  const own = nameOf(object);
  const list = valueAt(document.root.value, path.slice(0, -2));
  return own.kind ? own : { ...own, kind: itemKind(list) };
}
