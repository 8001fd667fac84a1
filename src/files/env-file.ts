import { type Environment, fieldOf } from '../data.js';
import { SourceText } from '../yaml/source-text.js';
import { interpolate } from './interpolate.js';
import { noting } from './located.js';

// Node's own `parseEnv` silently drops a line that it cannot read. We would then place by the variable's default.

const BLANK = /[ \t]*(?:#.*)?(?:\n|$)/y;
const NAME = /[ \t]*(?:export[ \t]+)?([A-Za-z_][\w.-]*)[ \t]*(?:([=:])[ \t]*|(?=\n|$))/y;
const QUOTED = /'((?:\\'|[^'])*)'|"([^"\\]*(?:\\[^][^"\\]*)*)"/y;
const PLAIN = /(?!["']).*/y;

/** Reads a `.env` file as Compose does. Its variables win over `earlier`, and those of `outer` win over both. */
export function parseEnvFile(source: SourceText, earlier: Environment, outer: Environment): Environment {
  const text = source.text.replaceAll('\r\n', '\n');
  const variables: Record<string, string | undefined> = Object.assign(Object.create(null) as object, earlier, outer);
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
    // A password may hold a `$` that starts no variable. It is in no image, so it need not fail the file.
    variables[name] = literal?.replaceAll("\\'", "'") ?? noting([], () => interpolate(plain, variables, [])) ?? plain;
  }
  return { ...variables };
}
