import { type FieldPath, invalidSpec } from '../../errors.js';
import { quote } from '../../util/text.js';

// What the left side of a constraint can name.

export const OS_KEY = 'node.platform.os';
export const ARCHITECTURE_KEY = 'node.platform.arch';
export const OS_VERSION_KEY = 'node.platform.os_version';
export const NODE_LABEL = 'node.labels.';
export const ENGINE_LABEL = 'engine.labels.';

export const DEFAULT_BUILD_LABEL = 'windows-build';

const KNOWN_KEY = /^(?:node\.(?:id|hostname|ip|role|platform\.os|platform\.arch)|(?:node|engine)\.labels\..+)$/;

/** Swarm accepts any other key, and then matches no node. */
export function isKnownKey(key: string): boolean {
  return KNOWN_KEY.test(key);
}

export type Operator = '==' | '!=' | '>=' | '<=' | '>' | '<';

export interface Constraint {
  /** As it was written. */
  text: string;
  /** In lower case, except a label's own name. */
  key: string;
  operator: Operator;
  value: string;
}

// The grammar of swarmkit's manager/constraint.
const KEY = /^[a-z_][\w.-]+$/i;
const VALUE = /^[\w\s:.*()?+[\]\\^$|/-]+$/;
const ORDERED = /^\s*node\.platform\.os_version\s*([<>]=?)/i;

/** Gives the constraint, or what is wrong with it. Only `os_version` may use an ordering, which we rewrite. */
export function tryParseConstraint(text: string): Constraint | string {
  const operator = (ORDERED.exec(text)?.[1] as Operator | undefined) ?? (text.includes('==') ? '==' : '!=');
  const at = text.indexOf(operator);
  if (at < 0) return 'it needs the operator == or !=';
  const key = text.slice(0, at).trim();
  const value = text.slice(at + operator.length).trim();
  if (!KEY.test(key)) return 'its key may hold only letters, digits, "_", "-" and "."';
  if (!VALUE.test(value)) return value === '' ? 'it has no value' : 'its value has a character that Swarm refuses';
  const nameAt = /^(?:node|engine)\.labels\./i.exec(key)?.[0].length ?? key.length;
  return { text, key: key.slice(0, nameAt).toLowerCase() + key.slice(nameAt), operator, value };
}

export function parseConstraint(text: string, path: FieldPath): Constraint {
  const parsed = tryParseConstraint(text);
  if (typeof parsed === 'string') throw invalidSpec(path, `${quote(text)} is not a valid constraint: ${parsed}`);
  return parsed;
}

/** Equal for constraints that differ only in what Swarm ignores, and equal to the text of those that we write. */
export function canonical({ key, operator, value }: Constraint): string {
  return key + operator + value.toLowerCase();
}

/** Swarm's own reading of platform constraints, which knows no alias. */
export function passesConstraints(
  texts: readonly string[],
  { os, machine }: Record<'os' | 'machine', string>,
): boolean {
  const constraints = texts.map(tryParseConstraint).filter((constraint) => typeof constraint !== 'string');
  return constraints.every(({ key, operator, value }) => {
    const actual = key === OS_KEY ? os : key === ARCHITECTURE_KEY ? machine : undefined;
    return actual === undefined || (actual === value.toLowerCase()) === (operator === '==');
  });
}
