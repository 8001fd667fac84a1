import { type FieldPath, formatPath, invalidSpec, isAboutInput, PlacementError } from '../errors.js';
import { coversInvalidText } from '../placement/identity.js';
import type { Override } from '../placement/settings.js';
import type { Expand } from '../schedulers/scheduler.js';
import { fieldOf } from '../util/data.js';
import { printable } from '../util/text.js';
import { SourceText } from './yaml/source-text.js';

const MAX_NESTING = 32;

/** Stands for a variable that is set, but that the file may not read. Its default must not be used in its place. */
export interface Withheld {
  /** Completes a sentence that starts with the field that uses the variable. */
  problem: string;
}

export type Variables = Readonly<Record<string, string | Withheld | undefined>>;

/** The variables for a format that is translated, such as a stack file, and those for every other document. */
export type FileVariables = Record<'inTranslated' | 'elsewhere', Variables>;

export class WithheldError extends PlacementError {
  constructor(
    readonly withheld: Withheld,
    path: FieldPath,
  ) {
    super('INVALID_SPEC', `${formatPath(path)} ${withheld.problem}.`, { path });
  }
}

/**
 * Expands variables as Compose does, except that an unset one is an error where Compose would put nothing. Flux's
 * `${NAME:=default}` is read too.
 */
export function interpolate(text: string, variables: Variables, path: FieldPath): string {
  const tokens = /\$\$|\$(?<bare>[a-z_]\w*)|\$\{(?<name>[a-z_]\w*)(?<operator>\}|:?[-=?+])|[$}]|[^$}]+/giy;
  const missing = (name: string, state: string, note: string): never => {
    throw invalidSpec(path, `uses the variable ${name}, which is ${state}. ${note}`);
  };
  const malformed = (): never => {
    throw invalidSpec(path, 'has a $ that starts no variable. Write ${NAME} or ${NAME:-default}, or $$ for a $ itself');
  };

  // A default that is not used is still read, to find its end, but its variables need not be set.
  function expand(depth: number, used: boolean): string {
    if (depth > MAX_NESTING) malformed();
    let result = '';
    for (let token = tokens.exec(text); token; token = tokens.exec(text)) {
      const { bare, name = bare, operator = '}' } = token.groups ?? {};
      if (token[0] === '}' && depth > 0) return result;
      if (token[0] === '$') malformed();
      if (name === undefined) result += token[0] === '$$' ? '$' : token[0];
      else result += substitute(name, operator, depth, used);
    }
    return depth > 0 ? malformed() : result;
  }

  function substitute(name: string, operator: string, depth: number, used: boolean): string {
    const found = fieldOf(variables, name) as Variables[string];
    if (used && typeof found === 'object') throw new WithheldError(found, path);
    const value = textOf(found);
    const setIt = 'Set it with `env`';
    const advice = `${setIt}, or give it a default: \${${name}:-value}`;
    if (operator === '}') return value ?? (used ? missing(name, 'not set', advice) : '');
    const isSet = value !== undefined && (value !== '' || !operator.startsWith(':'));
    if (operator.endsWith('+')) {
      const alternative = expand(depth + 1, used && isSet);
      return isSet ? alternative : '';
    }
    const word = expand(depth + 1, used && !isSet);
    if (isSet) return value;
    if (/[-=]$/.test(operator) || !used) return word;
    return missing(name, value === undefined ? 'not set' : 'empty', printable(word) || setIt);
  }

  return expand(0, true);
}

/** Expands variables. Text with one that is not set stays as it is if an override spells that variable out. */
export function expander(variables: Variables, overrides: readonly Override[]): Expand {
  return (text, path) => {
    try {
      return interpolate(text, variables, path);
    } catch (error) {
      if (overrides.some(({ glob }) => coversInvalidText(glob, text))) return text;
      throw error;
    }
  };
}

function textOf(value: unknown): string | undefined {
  return typeof value === 'string' ? value : undefined;
}

// Node's own `parseEnv` silently drops a line that it cannot read. We would then place by the variable's default.

const BLANK = /[ \t]*(?:#.*)?(?:\n|$)/y;
const NAME = /[ \t]*(?:export[ \t]+)?([A-Za-z_][\w.-]*)[ \t]*(?:([=:])[ \t]*|(?=\n|$))/y;
const QUOTED = /'((?:\\'|[^'])*)'|"([^"\\]*(?:\\[^][^"\\]*)*)"/y;
const PLAIN = /(?!["']).*/y;

/** Reads a `.env` file as Compose does. Its variables win over `earlier`, and those of `outer` win over both. */
export function parseEnvFile(source: SourceText, earlier: Variables, outer: Variables): Variables {
  const text = source.text.replaceAll('\r\n', '\n');
  const variables: Record<string, Variables[string]> = Object.assign(Object.create(null) as object, earlier, outer);
  let at = 0;
  const take = (pattern: RegExp): RegExpExecArray | null => {
    pattern.lastIndex = at;
    const match = pattern.exec(text);
    at += match?.[0].length ?? 0;
    return match;
  };
  while (at < text.length) {
    const start = at;
    if (take(BLANK)) continue;
    const [, name, assignment] = take(NAME) ?? [];
    const [, literal, quoted] = take(QUOTED) ?? [];
    const plain =
      literal ??
      quoted ??
      take(PLAIN)?.[0]
        .replace(/(?:^|\s)#.*/, '')
        .trim();
    if (name === undefined || plain === undefined || !take(BLANK)) {
      const problem = 'This line is not NAME=value, or a quote on it is not closed.';
      throw new SourceText(text, source.filename).error('INVALID_OPTION', start, problem);
    }
    if (!assignment || fieldOf(outer, name) !== undefined) continue;
    variables[name] = literal?.replaceAll("\\'", "'") ?? expandValue(plain, variables);
  }
  return { ...variables };
}

/** A value that cannot be expanded is no error here, since it may be a password with a `$` that no image uses. */
function expandValue(text: string, variables: Variables): string | Withheld {
  try {
    return interpolate(text, variables, []);
  } catch (error) {
    if (!isAboutInput(error)) throw error;
    return error instanceof WithheldError ? error.withheld : text;
  }
}
