import { type Fields, getIn, isFields, isList, listIn } from '../../util/data.js';
import { applyEdits } from '../../util/edits.js';
import { differenceOf, type Storage } from '../difference.js';
import { inAnyCase, otherSpelling } from './service.js';

// How the engine stores a service, so that a spec can be compared with the live one.

/** The fields whose keys are the user's own. */
const USER_MAPS = /\.(?:labels|options|driveropts|sysctls)$/;

/** Docker takes a field in any case, and still takes `Networks` at the top of a spec. */
export function asStored(spec: unknown): Fields {
  const { networks, tasktemplate, ...rest } = withLowerCaseKeys(spec, '') as Fields;
  const template = isFields(tasktemplate) ? tasktemplate : {};
  const isOwn = listIn(template, ['networks']).length > 0;
  // Without such a block Swarm updates one task at a time. A block that leaves out `Parallelism` means all at once.
  const oneAtATime = { updateconfig: { parallelism: 1 }, rollbackconfig: { parallelism: 1 } };
  return { ...oneAtATime, ...rest, tasktemplate: { ...template, networks: isOwn ? template.networks : networks } };
}

function withLowerCaseKeys(value: unknown, path: string): unknown {
  if (isList(value)) return value.map((item) => withLowerCaseKeys(item, path));
  if (!isFields(value)) return value;
  const entries = Object.entries(value).filter(([, inner]) => inner !== undefined);
  // As one text, so that no label is taken for a default.
  if (USER_MAPS.test(path))
    return entries
      .map((entry) => JSON.stringify(entry))
      .sort()
      .join();
  return Object.fromEntries(
    entries
      .filter(([, inner]) => inner !== null)
      .map(([key, inner]) => [key.toLowerCase(), withLowerCaseKeys(inner, `${path}.${key.toLowerCase()}`)]),
  );
}

const SECONDS = 1e9;

/** What the engine fills in, and what `docker service inspect` adds to that, by the end of the field's path. */
const DEFAULTS = Object.entries({
  '.containerspec.isolation': 'default',
  '.containerspec.stopgraceperiod': 10 * SECONDS,
  '.tasktemplate.runtime': 'container',
  '.mounts.type': 'bind',
  '.mounts.consistency': 'default',
  '.bindoptions.propagation': 'rprivate',
  '.restartpolicy.condition': 'any',
  '.restartpolicy.delay': 5 * SECONDS,
  '.endpointspec.mode': 'vip',
  '.ports.protocol': 'tcp',
  '.ports.publishmode': 'ingress',
  'config.failureaction': 'pause',
  'config.order': 'stop-first',
  '.replicated.replicas': 1,
  '.replicatedjob.maxconcurrent': 1,
});

function isDefault(path: string, value: unknown, siblings: unknown): boolean {
  if (path.endsWith('.totalcompletions')) return value === (getIn(siblings, ['maxconcurrent']) ?? 1);
  const [, usual] = DEFAULTS.find(([ending]) => path.endsWith(ending)) ?? [];
  // Go leaves out a zero, but not in a field that has another default, nor in one that may be unset.
  return usual === undefined ? !value && !/\.(?:init|memoryswappiness|swapbytes)$/.test(path) : value === usual;
}

export const serviceStorage: Storage = {
  isDefault,
  // The engine stores a network's id in place of its name. Without the engine, we take them for the same network.
  isStoredAs: (path, wanted, live) => path.endsWith('.networks.target') && isId(live) && !isId(wanted),
};

function isId(value: unknown): boolean {
  return /^[a-z0-9]{25}$/.test(String(value));
}

/** Whether an update to this spec would change nothing. In doubt it would, so that no edit is lost. */
export function isAsLive(spec: unknown, live: unknown): boolean {
  const [wanted, stored] = [asStored(spec), asStored(live)];
  // A mode is an empty object, so only its name tells it from another.
  const modeOf = ({ mode }: Fields): string => Object.keys(mode ?? {}).join() || 'replicated';
  return (
    modeOf(wanted) === modeOf(stored) && differenceOf(wanted, stored, { isDefault, isStoredAs: () => false }) === 'same'
  );
}

/** Whether a task was made from the service's present spec, and for a job in its present run. */
export function isTaskOf(task: unknown, service: unknown): boolean {
  const [ofTask, ofService] = [getIn(task, ['Spec']), getIn(service, ['Spec', 'TaskTemplate'])].map((template) => ({
    TaskTemplate: { ...(template as object), Placement: undefined },
  }));
  const [run = 0, presentRun = 0] = [
    getIn(task, ['JobIteration', 'Index']),
    getIn(service, ['JobStatus', 'JobIteration', 'Index']),
  ];
  return run === presentRun && isAsLive(ofTask, ofService);
}

/** A change to either group replaces the tasks. A top-level `Networks` is an old spelling of the template's. */
const PARTS = [['TaskTemplate', 'Networks'], ['EndpointSpec']];

/**
 * Swarm replaces the tasks if an update only adds or drops an empty block or a default. So if a group of fields means
 * the same in both specs, we send the live spec's copy of it, with our `Placement`.
 */
export function withLiveParts<T>(spec: T, live: unknown): T {
  const path = ['TaskTemplate', 'Placement'];
  // Older managers panic at an update that only removes this block: https://github.com/moby/moby/issues/37883
  const stored = applyEdits(live, [{ path, value: getIn(spec, path) ?? (getIn(live, path) && {}) }]);
  const edits = PARTS.flatMap((names) => {
    const partOf = (whole: unknown): Fields => Object.fromEntries(names.map((name) => [name, inAnyCase(whole, name)]));
    if (!isAsLive(partOf(spec), partOf(withoutCliInit(stored, spec)))) return [];
    return names.map((name) => ({ path: [otherSpelling(spec, name) ?? name], value: getIn(stored, [name]) }));
  });
  return applyEdits(spec, edits);
}

/**
 * The live spec to compare `spec` with. `docker service create` always writes `Init` and `DNSConfig`, so its
 * `Init: false` is no choice of the user's, and is not worth a restart.
 */
export function withoutCliInit(live: unknown, spec: unknown): unknown {
  const path = ['TaskTemplate', 'ContainerSpec'];
  const isFromCli = getIn(live, [...path, 'Init']) === false && isFields(getIn(live, [...path, 'DNSConfig']));
  const isUnset = (inAnyCase(getIn(spec, path), 'Init') ?? undefined) === undefined;
  return isFromCli && isUnset ? applyEdits(live, [{ path: [...path, 'Init'], value: undefined }]) : live;
}

/** `docker service update --force` and a new local build raise this counter. To lower it again would restart the tasks. */
export function withForceUpdate<T>(spec: T, live: unknown): T {
  return forceUpdateOf(spec) < forceUpdateOf(live) ? setForceUpdate(spec, forceUpdateOf(live)) : spec;
}

/** The same spec, which replaces the live tasks even if nothing else has changed. */
export function forcingUpdate<T>(spec: T, live: unknown): T {
  return setForceUpdate(spec, forceUpdateOf(live) + 1);
}

function forceUpdateOf(spec: unknown): number {
  return Number(inAnyCase(getIn(spec, ['TaskTemplate']), 'ForceUpdate') ?? 0);
}

function setForceUpdate<T>(spec: T, value: number): T {
  return applyEdits(spec, [{ path: ['TaskTemplate', 'ForceUpdate'], value }]);
}

/** The values in a spec's environment that may be secret. Hiding a short one would garble a message. */
export function secretsInSpec(spec: unknown): string[] {
  const entries = listIn(asStored(spec), ['tasktemplate', 'containerspec', 'env']).map(String);
  return entries.flatMap((entry) => [entry, entry.slice(entry.indexOf('=') + 1)]).filter(({ length }) => length >= 8);
}
