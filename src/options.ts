import { MAX_TIMER_MS } from './abort.js';
import { type Fields, isFields } from './data.js';
import { invalidOption } from './errors.js';
import { quote } from './text.js';

/** A misspelt option that was ignored would be a silent guess. */
export function checkOptions(name: string, value: unknown, known?: readonly string[]): Fields {
  if (!isFields(value)) throw invalidOption(`${name} must be a plain object.`);
  const unknown = known && Object.keys(value).find((key) => !known.includes(key) && value[key] !== undefined);
  if (unknown) throw invalidOption(`${name} has the unknown option ${quote(unknown)}. It takes ${known.join(', ')}.`);
  return value;
}

export function checkTimeout(name: string, value: unknown): void {
  if (typeof value === 'number' && value > 0 && value <= MAX_TIMER_MS) return;
  throw invalidOption(`\`${name}\` must be a number above 0 and at most ${MAX_TIMER_MS}.`);
}

/** The options of work that takes a while. */
export function checkHooks({ signal, onProgress }: { signal?: unknown; onProgress?: unknown }): void {
  if (signal !== undefined && !(signal instanceof AbortSignal)) throw invalidOption('`signal` must be an AbortSignal.');
  if (onProgress !== undefined && typeof onProgress !== 'function') {
    throw invalidOption('`onProgress` must be a function.');
  }
}
