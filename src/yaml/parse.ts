import { Composer, type Document as Yaml, Parser } from 'yaml';
import type { Pause } from '../pause.js';
import { lex } from './lexer.js';
import { parseJsonDocuments } from './parse-json.js';
import type { SourceText } from './source-text.js';
import { syntaxError } from './syntax-error.js';
import type { Document } from './tree.js';
import { MAX_DEPTH, tooDeep, TreeBuilder } from './tree-builder.js';

// The parser holds some 300 bytes for each token until its document ends.
const MAX_TOKENS_PER_DOCUMENT = 6_000_000;
const TOKENS_BETWEEN_PAUSES = 20_000;

// The library's own check for repeated keys takes quadratic time.
const OPTIONS = { schema: 'core', merge: false, resolveKnownTags: false, uniqueKeys: false, keepSourceTokens: true };

export function parseDocuments(source: SourceText, pause: Pause): Iterable<Document> | AsyncIterable<Document> {
  return parseJsonDocuments(source.text, MAX_DEPTH) ?? parseYamlDocuments(source, pause);
}

/** Reads one document at a time, so that the parser's bulky trees never pile up. */
async function* parseYamlDocuments(source: SourceText, pause: Pause): AsyncGenerator<Document> {
  // YAML would take such a comment and the JSON after it for one long string.
  if (/^\s*(?:\/\/[\s\w]|\/\*)/.test(source.text) && /(?:^|\*\/ *)[[{]/m.test(source.text)) {
    throw syntaxError(source, source.text.indexOf('/'), 'it starts with a comment');
  }
  const parser = new Parser();
  const composer = new Composer(OPTIONS);
  const budget = { aliasedValues: 0 };
  const convert = (yaml: Yaml.Parsed): Document => new TreeBuilder(source, budget).document(yaml);
  let count = 0;
  let countBeforeDocument = 0;
  for (const lexeme of lex(source.text)) {
    for (const token of parser.next(lexeme)) {
      if (token.type === 'error') throw syntaxError(source, token.offset, token.message);
      countBeforeDocument = count;
      for (const yaml of composer.next(token)) yield convert(yaml);
    }
    if (parser.stack.length > MAX_DEPTH) throw tooDeep(source, parser.offset);
    if (count - countBeforeDocument > MAX_TOKENS_PER_DOCUMENT) {
      const limit = `${MAX_TOKENS_PER_DOCUMENT / 1e6} million tokens, the limit for one YAML document`;
      throw source.error('TOO_LARGE', parser.offset, `This is past ${limit}. Split it with --- lines, or use JSON.`);
    }
    if (++count % TOKENS_BETWEEN_PAUSES === 0) await pause();
  }
  for (const token of parser.end()) for (const yaml of composer.next(token)) yield convert(yaml);
  for (const yaml of composer.end(true, source.text.length)) yield convert(yaml);
}
