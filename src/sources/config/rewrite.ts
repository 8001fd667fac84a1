import { RE2JS } from 're2js';
import type * as v from 'valibot';
import type { FieldPath } from '../../errors.js';
import { tryParseReference } from '../../image/reference.js';
import { text } from '../../util/schema.js';
import { type ConfigFile, parsedText, tableOf } from './config-file.js';
import type { IgnoredSetting } from './route.js';

// k3s rewrites a repository's name for a mirror. The rules are in its registries.yaml, and in each hosts.toml that it writes.

export const rewriteSchema = tableOf(parsedText(goPattern, 'a valid regular expression'), text);

type Rewrites = v.InferOutput<typeof rewriteSchema>;

function matching(rewrites: Rewrites, repository: string): [RE2JS, string][] {
  return [...rewrites].filter(([pattern]) => pattern.test(repository));
}

/** Applies the first rule that matches. `at` is where the rules are in the file. */
export function rewriteRepository(repository: string, rewrites: Rewrites, file: ConfigFile, at: FieldPath): string {
  const [first] = matching(rewrites, repository);
  const rewritten = first ? replaceAsGo(repository, ...first) : repository;
  if (tryParseReference(`localhost/${rewritten}`)?.repository === rewritten) return rewritten;
  throw file.error([...at, 'rewrite'], `this rewrites ${repository} to a name that is not valid`);
}

/** Go keeps the rules in a map, which has no order. */
export function ambiguousRewrites(repository: string, tables: readonly Rewrites[], file: ConfigFile): IgnoredSetting[] {
  const message = `Several rewrites in ${file.path} match ${repository}. The first was used, but a node may use any. Make them exclusive.`;
  return tables.some((rewrites) => matching(rewrites, repository).length > 1) ? [{ message }] : [];
}

/** RE2 has Go's syntax, and no name that a pod's author chooses can make it slow. */
function goPattern(source: string): RE2JS | undefined {
  try {
    return RE2JS.compile(source);
  } catch {
    return undefined;
  }
}

/** Follows https://pkg.go.dev/regexp#Regexp.Expand, where `$1x` means the group named "1x", which is empty. */
function replaceAsGo(repository: string, pattern: RE2JS, template: string): string {
  let [result, done] = ['', 0];
  for (const match of pattern.matchAll(repository)) {
    const { index = 0 } = match;
    // Go ignores an empty match right after another match.
    if (match[0] === '' && index === done && done > 0) continue;
    const expanded = template.replace(/\$(?:\{(\w+)\}|(\w+))/g, (_, braced?: string, bare?: string) => {
      const name = braced ?? bare ?? '';
      return (/^\d+$/.test(name) ? match[Number(name)] : match.groups?.[name]) ?? '';
    });
    result += repository.slice(done, index) + expanded;
    done = index + match[0].length;
  }
  return result + repository.slice(done);
}
