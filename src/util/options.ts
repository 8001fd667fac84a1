import leven from 'leven';
import * as v from 'valibot';
import { invalidOption, PlacementError } from '../errors.js';
import { MAX_TIMER_MS } from './abort.js';
import { type Environment, type Fields, getIn, isFields, isIterable, keysOf } from './data.js';
import { quote } from './text.js';

// Schemas for options. The message of each is the end of a sentence that starts with the option's name.

export type Schema<T> = v.GenericSchema<unknown, T>;

/** Checks an option, or with no name the whole options object. The error never shows a value, which may be a secret. */
export function readOption<T>(schema: Schema<T>, value: unknown, name = ''): T {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const [{ path = [], message }] = result.issues;
  const steps = path.map(({ type, origin, key }) => {
    if (type === 'map') return origin === 'key' ? '' : `[${quote(String(key))}]`;
    if (type === 'unknown') return '';
    return type === 'array' ? `[${key}]` : `.${String(key)}`;
  });
  const keys = [...(name ? name.split('.') : []), ...path.map(({ key }) => key as string | number)];
  throw invalidOption(
    `\`${(name + steps.join('')).replace(/^\./, '') || 'options'}\` ${message}.`,
    keys.length > 0 ? keys : undefined,
  );
}

export function satisfying<T>(test: (value: unknown) => boolean, description: string): Schema<T> {
  return v.custom<T>(test, `must be ${description}`);
}

export function hasMethods(...names: string[]): (value: unknown) => boolean {
  return (value) => names.every((name) => typeof getIn(value, [name]) === 'function');
}

export const plainObject = satisfying<Fields>(isFields, 'a plain object');
export const anything = v.optional(v.unknown());
export const flagOption = v.optional(v.boolean('must be true or false'));
export const signalOption = v.optional(v.instance(AbortSignal, 'must be an AbortSignal'));
export const callbackOption = v.optional(v.function('must be a function'));
/** The options of every call that works on several images. */
export const batchOptions = { signal: signalOption, onProgress: callbackOption };
export const nonEmptyText = satisfying<string>(
  (value) => typeof value === 'string' && value !== '' && !value.includes('\0'),
  'a string that is not empty',
);
export const environmentOption = v.optional(
  satisfying<Environment>(
    (env) =>
      isFields(env) &&
      !isIterable(env) &&
      Object.values(env).every((value) => value === undefined || typeof value === 'string'),
    'an object of variables and their strings, like `process.env`',
  ),
);

export function wholeNumberFrom(least: number): Schema<number> {
  return satisfying(
    (value) => Number.isSafeInteger(value) && Number(value) >= least,
    `a whole number, ${least} or more`,
  );
}

export const timeLimit = satisfying<number>(
  (value) => typeof value === 'number' && value > 0 && value <= MAX_TIMER_MS,
  `a number above 0 and at most ${MAX_TIMER_MS}`,
);

/** An object with these options and no others. Ignoring a misspelt option would be a silent guess. */
export function optionsObject<T extends v.ObjectEntries>(
  entries: T,
): Schema<v.InferOutput<v.ObjectSchema<T, undefined>>> {
  const known = Object.keys(entries);
  return v.pipe(
    plainObject,
    v.rawCheck<Fields>(({ dataset, addIssue }) => {
      const key = dataset.typed ? keysOf(dataset.value).find((name) => !Object.hasOwn(entries, name)) : undefined;
      if (key === undefined) return;
      addIssue({
        message: `has the unknown option ${quote(key)}. It takes ${known.join(', ')}. ${suggestName(key, known)}`,
        path: [{ type: 'unknown', origin: 'key', input: dataset.value, key, value: undefined }],
      });
    }),
    v.object(entries),
  );
}

/** A sentence, without its full stop, that gives the known name which is most like a wrong one. */
export function suggestName(wrong: string, known: readonly string[]): string {
  const plain = (name: string): string => name.slice(0, 100).replace(/[-_]/g, '').toLowerCase();
  // Favour a prefix, so that `timeout` suggests `timeoutMs`.
  const distance = (name: string): number =>
    leven(plain(wrong), plain(name)) / (plain(name).startsWith(plain(wrong)) ? 4 : 1);
  return `The nearest is ${quote(known.toSorted((a, b) => distance(a) - distance(b))[0] ?? '')}`;
}

/** An object whose keys the caller chooses, as a Map. Valibot's own `record` would drop a key such as `constructor`. */
export function keyedBy<K, V>(key: Schema<K>, value: Schema<V>, description: string): Schema<Map<K, V>> {
  const toMap = v.transform((fields: Fields) => new Map<unknown, unknown>(Object.entries(fields)));
  return v.pipe(satisfying<Fields>(isFields, description), toMap, v.map(key, value));
}

/** Turns a parser that throws a `PlacementError` into a schema. */
export function parsedBy<T>(parse: (value: never) => T): Schema<T> {
  return v.pipe(
    v.unknown(),
    v.rawTransform(({ dataset, addIssue, NEVER }) => {
      try {
        return parse(dataset.value as never);
      } catch (error) {
        if (!(error instanceof PlacementError)) throw error;
        addIssue({ message: `is not valid. ${error.message.replace(/\.$/, '')}` });
        return NEVER;
      }
    }),
  );
}

/** A list, or one item that stands for a list of it. */
export function oneOrMore<T>(item: Schema<T>): Schema<T[]> {
  const single = v.pipe(
    item,
    v.transform((one) => [one]),
  );
  return v.lazy((given) => (Array.isArray(given) ? v.array(item) : single));
}

/** A listener is there to watch, so its failure must not end a look-up, or the process. */
export function ignoringFailures<T>(listener: (event: T) => unknown): (event: T) => void {
  return (event) => {
    try {
      const result = listener(event);
      if (result instanceof Promise) result.catch(() => undefined);
    } catch {
      // The library has nowhere to report it.
    }
  };
}

/** An option that takes `true` and `false` as short forms of two of its values. */
export function flagOr<T>(schema: Schema<T>, ifTrue: T, ifFalse: T): Schema<T> {
  const flag = v.pipe(
    v.boolean(),
    v.transform((isOn) => (isOn ? ifTrue : ifFalse)),
  );
  return v.lazy((given) => (typeof given === 'boolean' ? flag : schema));
}
