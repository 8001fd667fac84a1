// YAML that the specification forbids or that is easily misread, but that kubectl and Docker take. Each row has the lines
// of one field, at the indentation of its key, and the value that both read. The real tests ask them again.
export const LENIENT_FORMS: [name: string, lines: string, value: unknown][] = [
  ['a double-quoted string that goes on at its key', 'KEY: "one\ntwo"', 'one two'],
  ['a single-quoted string that goes on at its key', "KEY: 'one\ntwo'", 'one two'],
  ['a quoted string that goes on at the margin', 'KEY: "one\nMARGINtwo"', 'one two'],
  ['a quoted string whose last quote is alone on its line', 'KEY: "one\n"', 'one '],
  ['a quoted string that goes on after a tab', 'KEY: "one\nMARGIN\ttwo"', 'one two'],
  ['a quoted string with a line that looks like a key', 'KEY: "one\nimage: two"', 'one image: two'],
  ["\\' in double quotes", 'KEY: "it\\\'s"', "it's"],
  ['a comment glued to a quote', 'KEY: "one"# two', 'one'],
  ['a tab after the colon', 'KEY:\tone', 'one'],
  ['a bracket that closes at its key', 'KEY: [\n  one,\n  two\n]', ['one', 'two']],
  ['items at their key', 'KEY: [\none,\ntwo]', ['one', 'two']],
  ['items at the margin', 'KEY: [\nMARGINone,\nMARGINtwo,\nMARGIN]', ['one', 'two']],
  ['items after tabs', 'KEY: [\nMARGIN\t"one",\nMARGIN\t"two"\n]', ['one', 'two']],
  ['a comment glued to a bracket', 'KEY: [one]# two', ['one']],
  ['a dash as an item', 'KEY: [cat, -]', ['cat', '-']],
];

const indented = (lines: string, key: string, indent: string) =>
  lines
    .replace('KEY', key)
    .replaceAll(/^/gm, indent)
    .replaceAll(/^ *MARGIN/gm, '');

export const podWith = (lines: string, image: string) =>
  `apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\nspec:\n  containers:\n  - name: a\n${indented(lines, 'args', '    ')}\n    image: ${image}\n`;

export const stackWith = (lines: string, image: string) =>
  `version: '3.8'\nservices:\n  a:\n    image: ${image}\n${indented(lines, lines.includes('[') ? 'command' : 'hostname', '    ')}\n`;
