import { type FieldPath, formatPath, invalidSpec, isAboutInput, PlacementError } from '../errors.js';
import { withoutLogin } from '../image/reference.js';
import { coversInvalidText } from '../placement/identity.js';
import type { Override } from '../placement/settings.js';
import type { Expand } from '../schedulers/scheduler.js';
import { fieldOf } from '../util/data.js';
import { printable, quote } from '../util/text.js';
import { SourceText } from './yaml/source-text.js';

const MAX_NESTING = 32;

/** Stands for a variable that is set, but that the file may not read. Its default must not be used in its place. */
export interface Withheld {
  /** Completes a sentence that starts with the field that uses the variable. */
  problem: string;
}

export type Variables = Readonly<Record<string, string | Withheld | undefined>>;

export interface FileVariables {
  /** For a format that is translated, which is to say a stack file. */
  inTranslated: Variables;
  /** For every other document. */
  elsewhere: Variables;
  /** A `.env` file nearby that the command was not told to read. */
  unreadFile?: string;
}

interface ExpandSettings {
  variables: FileVariables;
  overrides: readonly Override[];
}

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
export function interpolate(text: string, variables: Variables, path: FieldPath, unreadFile?: string): string {
  const tokens = /\$\$|\$(?<bare>[a-z_]\w*)|\$\{(?<name>[a-z_]\w*)(?<operator>\}|:?[-=?+])|[$}]|[^$}]+/giy;
  const setIt = unreadFile ? `Pass --vars ${unreadFile} to read that file` : 'Set it with `env`';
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
    const note = printable(word).replace(/\.$/, '');
    return missing(name, value === undefined ? 'not set' : 'empty', note ? `${note}. ${setIt}` : setIt);
  }

  return expand(0, true);
}

/** Expands variables. Text with one that is not set stays as it is if an override spells that variable out. */
export function expander(
  { variables, overrides }: ExpandSettings,
  scope: 'inTranslated' | 'elsewhere' = 'elsewhere',
): Expand {
  return (text, path) => {
    try {
      return interpolate(text, variables[scope], path, variables.unreadFile);
    } catch (error) {
      if (overrides.some(({ glob }) => coversInvalidText(glob, text))) return text;
      throw error;
    }
  };
}

/**
 * The same for a stack file, which Compose or `docker stack deploy` may read. A text that they read differently is an
 * error, unless `followsDocker` is set. If Docker refuses a text, only Compose's reading can ever be deployed.
 */
export function stackExpander(settings: ExpandSettings, { followsDocker = false } = {}): Expand {
  const expand = expander(settings, 'inTranslated');
  return (text, path) => {
    const composes = expand(text, path);
    // Text that is left as it is has no variable, or an override that spells the variable out.
    const dockers = composes === text ? text : (interpolateAsDocker(text, settings.variables.inTranslated) ?? composes);
    // A field with no path, such as a volume, is no reason to fail.
    if (dockers === composes || followsDocker || path.length === 0) return dockers;
    const [first, second] = [composes, dockers].map((reading) => quote(withoutLogin(reading)));
    throw invalidSpec(
      path,
      `is ${first} to Compose, but ${second} to \`docker stack deploy\`. Write each variable as \${NAME} or \${NAME:-default}, with no variable in the default`,
    );
  };
}

/**
 * What `docker stack deploy` makes of the same text, or `undefined` if it refuses it. It knows no nesting, `+` or `=`,
 * and it takes `$TAG-alpine` for `${TAG-alpine}`.
 * https://github.com/docker/cli/blob/master/cli/compose/template/template.go
 */
function interpolateAsDocker(text: string, variables: Variables): string | undefined {
  const parts: (string | undefined)[] = [];
  const tokens = /\$\$|\$([a-z_]\w*(?::?[-?][^}]*)?)|\$\{([a-z_]\w*(?::?[-?][^}]*)?)\}|\$|[^$]+/gi;
  for (const [token, bare, expression = bare] of text.matchAll(tokens)) {
    if (token === '$') return undefined;
    parts.push(expression === undefined ? token.replace('$$', '$') : dockerValue(expression, variables));
  }
  return parts.includes(undefined) ? undefined : parts.join('');
}

function dockerValue(expression: string, variables: Variables): string | undefined {
  // Docker looks for the operators in this order, wherever in the text they stand.
  const operator = [':-', '-', ':?', '?'].find((candidate) => expression.includes(candidate));
  const at = operator ? expression.indexOf(operator) : expression.length;
  const value = textOf(fieldOf(variables, expression.slice(0, at)));
  if (!operator) return value ?? '';
  if (value !== undefined && (value !== '' || !operator.startsWith(':'))) return value;
  return operator.endsWith('-') ? expression.slice(at + operator.length) : undefined;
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
