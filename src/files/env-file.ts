import { isAboutInput } from '../errors.js';
import { fieldOf } from '../util/data.js';
import { interpolate, type Variables, type Withheld, WithheldError } from './interpolate.js';
import { SourceText } from './yaml/source-text.js';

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
