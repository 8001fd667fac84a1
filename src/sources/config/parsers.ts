import { isCustomTag, parseJson } from '../../util/text.js';
import { withoutEnvironment } from '../../util/without-environment.js';

/** The parsed value, or the line of the fault. A parser's own message is dropped, since it quotes the file. */
type Parsed = { value: unknown } | { line: number };

// The libraries are loaded on first use, since most programs name no registry configuration.
export const PARSERS = { toml: parseToml, yaml: parseYaml, json: parseStrictJson };

/** Common slips, as patterns for the faulty line with the line before it. */
const SLIPS: [keyof typeof PARSERS, RegExp, string][] = [
  ['json', /\n\s*(?:\/[/*]|#)/, 'JSON has no comments'],
  ['json', /,\s*[\]}][^\n]*$/, 'no comma may follow the last item'],
  ['json', /\n.*:\s*-?(?:NaN|Infinity)/, 'JSON has no NaN or Infinity'],
  ['yaml', /\n *\t/, 'it must be indented with spaces, not tabs'],
  ['yaml', /\n *\*:/, 'the key "*" needs quotes'],
  ['yaml', /\n.*[:-] +!/, 'a value that starts with ! needs quotes'],
  ['yaml', /\n.*[:-] +\*/, 'a value that starts with * needs quotes'],
  ['toml', /=\s*(?:True|TRUE|False|FALSE)\s*$/, 'true and false are written in lower case'],
  ['toml', /=\s*$/, 'a value is missing'],
];

/** Names the cause of a syntax error in our own words, if it is a common one. The result is empty otherwise. */
export function describeSyntaxFault(syntax: keyof typeof PARSERS, text: string, line: number): string {
  const [before = '', faulty = ''] = ['', ...text.split('\n', line)].slice(-2).map((one) => one.slice(0, 1000));
  const slip = SLIPS.find(([kind, pattern]) => kind === syntax && pattern.test(`${before}\n${faulty}`));
  return slip ? `: ${slip[2]}` : '';
}

async function parseToml(text: string): Promise<Parsed> {
  const { parse, TomlError } = await import('smol-toml');
  try {
    return { value: parse(text) };
  } catch (error) {
    return { line: error instanceof TomlError ? error.line : 1 };
  }
}

async function parseYaml(text: string): Promise<Parsed> {
  const { parseDocument, visit } = await import('yaml');
  // Go's parser reads YAML 1.1, in which `yes` is true.
  const document = withoutEnvironment(() =>
    parseDocument(text, { version: '1.1', prettyErrors: false, uniqueKeys: false, logLevel: 'error' }),
  );
  let faultAt = document.errors[0]?.pos[0];
  visit(document, {
    Scalar(_, node) {
      if (isCustomTag(node.tag)) faultAt = Math.min(faultAt ?? Infinity, node.range?.[0] ?? 0);
      // A password such as 0123 is text, however it looks.
      if (typeof node.value === 'number' || node.value instanceof Date) node.value = node.source;
    },
    Alias(_, node) {
      if (!node.resolve(document)) faultAt = Math.min(faultAt ?? Infinity, node.range?.[0] ?? 0);
    },
  });
  try {
    if (faultAt === undefined) return { value: document.toJS() };
  } catch {
    // Its aliases expand too far, or a merge key has no mapping.
  }
  return { line: text.slice(0, faultAt ?? 0).split('\n').length };
}

function parseStrictJson(text: string): Parsed {
  const value = parseJson(text);
  if (value !== undefined) return { value };
  // Not every error of JSON.parse has a position, so this searches for the first line that no valid text can start with.
  const lines = text.trimEnd().split('\n');
  let [low, high] = [1, lines.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (canContinue(lines.slice(0, middle).join('\n'))) low = middle + 1;
    else high = middle;
  }
  return { line: low };
}

function canContinue(start: string): boolean {
  try {
    JSON.parse(`${start}\n`);
    return true;
  } catch (error) {
    const [, position] = /at position (\d+)(?: \(line.*)?$/.exec(String(error)) ?? [];
    return Number(position) > start.length || String(error).endsWith('Unexpected end of JSON input');
  }
}
