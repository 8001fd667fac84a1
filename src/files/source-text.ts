import { PlacementError, type ErrorCode, type PlacementErrorDetails } from '../errors.js';

/** A file's text, and the way to name a place in it. */
export class SourceText {
  /** As long as the original, but with LF for each lone CR, which the parser would not take for a line end. */
  readonly text: string;
  #lineStarts: number[] | undefined;

  constructor(
    readonly original: string,
    readonly filename: string | undefined,
  ) {
    this.text = original.replace(/\r(?!\n)/g, '\n');
  }

  lineAt(offset: number): number {
    const starts = (this.#lineStarts ??= this.#findLineStarts());
    let [low, high] = [0, starts.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((starts[middle] ?? 0) <= offset) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** `stack.yml:12`, which editors and terminals turn into a link. */
  where(offset: number): string {
    return `${this.filename === undefined ? 'Line ' : `${this.filename}:`}${this.lineAt(offset)}`;
  }

  error(code: ErrorCode, offset: number, message: string, details?: PlacementErrorDetails): PlacementError {
    return new PlacementError(code, `${this.where(offset)}: ${message}`, details);
  }

  #findLineStarts(): number[] {
    const starts = [0];
    for (let at = this.text.indexOf('\n'); at >= 0; at = this.text.indexOf('\n', at + 1)) starts.push(at + 1);
    return starts;
  }
}
