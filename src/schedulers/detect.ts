import { collectErrors, type FieldPath, invalidSpec, type PlacementError } from '../errors.js';
import { withoutLogin } from '../image/reference.js';
import { type Fields, isDeferred, isFields, isList, keysOf } from '../util/data.js';
import { notKnownYet } from '../util/schema.js';
import { listSome } from '../util/text.js';
import { kubernetes } from './kubernetes/scheduler.js';
import type { Kind, Member, Scheduler } from './scheduler.js';
import { swarm } from './swarm/scheduler.js';

/** The only list of schedulers. If two recognise a value, the first one wins. */
export const SCHEDULERS: readonly Scheduler[] = [kubernetes, swarm];

export interface Detection {
  scheduler: Scheduler;
  kind: Kind;
}

/** Finds a value's kind and scheduler by its keys alone, since a piped file has no name. */
export function detect(value: unknown): Detection | undefined {
  let guess: Detection | undefined;
  for (const scheduler of SCHEDULERS) {
    const kind = scheduler.recognise(value);
    if (kind && !kind.isGuess) return { scheduler, kind };
    guess ??= kind && { scheduler, kind };
  }
  return guess;
}

/** Like `detect`, but only if a key proves what the value is. A file may hold anything, so it gets no guesses. */
export function detectWithoutGuess(value: unknown): Detection | undefined {
  const found = detect(value);
  return found?.kind.isGuess ? undefined : found;
}

/** Formats that people mistake for a spec, each with a key that gives it away. */
const OTHER_FORMATS = Object.entries({
  containerDefinitions: 'an ECS task definition',
  taskDefinition: 'an ECS service or task definition',
  TaskGroups: 'a Nomad job',
  Job: 'a Nomad job',
  ContainerSpec: 'only the `TaskTemplate` of a Swarm service',
  Image: "a Docker container's configuration",
});

/** The error for a value that is not a spec, or not one that the caller's function takes. */
export function wrongKind(value: unknown, at: FieldPath = []): PlacementError {
  const kind = detect(value)?.kind;
  if (kind) return invalidSpec(at, `is ${kind.advice}`);
  if (isDeferred(value)) return notKnownYet(at);
  if (!isFields(value)) return invalidSpec(at, value === undefined ? 'is missing' : 'must be an object');
  const [, format] = OTHER_FORMATS.find(([key]) => key in value) ?? [];
  const found = format ?? `an object with the keys ${listSome(keysOf(value).map(withoutLogin))}`;
  return invalidSpec(at, `is ${found}. It must be a spec for ${SCHEDULERS.map(({ name }) => name).join(' or ')}`);
}

/** Fails unless the scheduler recognises the value. */
export function checkRecognised(scheduler: Scheduler, value: unknown): void {
  if (!scheduler.recognise(value)) throw wrongKind(value);
}

/** Fails if a value clearly belongs to another scheduler, or is this one's but is neither a spec nor a list. */
export function refuseOtherKinds(scheduler: Scheduler, value: unknown, at: FieldPath): void {
  const own = scheduler.recognise(value);
  const belongsToAnother = (!own || own.isGuess) && detectWithoutGuess(value);
  if (belongsToAnother || own?.role === 'live' || own?.role === 'document') throw wrongKind(value, at);
}

/** The items of a list; `undefined` for any other value. */
export function itemsOfList(scheduler: Scheduler, value: unknown): Member[] | undefined {
  const kind = scheduler.recognise(value);
  return kind?.role === 'list' ? kind.members?.(value) : undefined;
}

/** Opens every array and list, however they are nested. A malformed list stays as it is. */
export function objectsIn(value: unknown): unknown[] {
  return membersIn(value).map(withImpliedFields);
}

/** The same, with the path of each. */
export function membersIn(value: unknown, path: FieldPath = []): Member[] {
  if (isList(value)) return value.flatMap((item, at) => membersIn(item, [...path, at]));
  const scheduler = detect(value)?.scheduler;
  const items = scheduler && collectErrors([], () => itemsOfList(scheduler, value));
  return items?.map((item) => ({ ...item, path: [...path, ...item.path] })) ?? [{ object: value, path }];
}

export function withImpliedFields({ object, implied }: Member): unknown {
  return implied ? { ...implied, ...(object as Fields) } : object;
}
