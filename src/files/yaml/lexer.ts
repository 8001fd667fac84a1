import { Lexer } from 'yaml';

// kubectl and Docker read YAML with Go's parser, which accepts some text that the specification forbids. The `yaml`
// package has no option for that, so three private steps of its lexer are wrapped. That is why
// package.json holds it to 2.9.x.

type Step = (this: Internals) => Iterable<string, unknown>;

/** The private parts of the library's lexer that are used here. */
interface Internals {
  buffer: string;
  pos: number;
  flowLevel: number;
  /** How far the next line must be indented to continue the current value. */
  indentNext: number;
  parseQuotedScalar: Step;
  parseFlowCollection: Step;
  pushIndicators: Step;
}

const STRICT = Lexer.prototype as unknown as Internals;

const LENIENT_STEPS: object = {
  parseQuotedScalar: atAnyIndent(STRICT.parseQuotedScalar),
  parseFlowCollection: atAnyIndent(STRICT.parseFlowCollection),
  pushIndicators(this: Internals) {
    // In `[cat, -]` the dash is text, and starts no list.
    const isText = this.flowLevel > 0 && /^-[,\]}]/.test(this.buffer.slice(this.pos, this.pos + 2));
    return isText ? noIndicators() : STRICT.pushIndicators.call(this);
  },
};

/** Splits YAML into tokens. Between quotes or brackets, a line may have any indentation. */
export function lex(text: string): IterableIterator<string> {
  return Object.assign(new Lexer(), LENIENT_STEPS).lex(text);
}

/** Go's parser accepts `\'` between double quotes, and the library does not. */
export function withoutEscapedQuotes(source: string): string {
  return source.includes("\\'") ? source.replace(/\\./gs, (escape) => (escape === "\\'" ? "'" : escape)) : source;
}

function atAnyIndent(step: Step): Step {
  return function* () {
    const { indentNext } = this;
    this.indentNext = 0;
    const next = yield* step.call(this);
    this.indentNext = indentNext;
    return next;
  };
}

function* noIndicators(): Generator<string, number> {
  yield* [];
  return 0;
}
