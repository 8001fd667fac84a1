import { cached } from '../data.js';
import type { Steps } from '../pause.js';

/** What the results and edits need, in bytes, as measured. */
export const BYTES = { workload: 4200, image: 1200, problem: 1000, document: 16 };

// Inside a JSON string the quotes would be escaped, so these match only keys.
const JSON_KEYS = { containers: /"(?:containers|ContainerSpec)"\s*:/g, image: /"[iI]mage"\s*:/g };
const YAML_KEYS = { containers: /\n *containers:\s/g, image: /\n[ -]*image:\s/g };
const KEYS_PER_STEP = 1000;
const BLOCK_SCALAR_START = /[|>][-+\d]{0,2}[ \t]*[#\r\n]/g;

/** The least that a text's workloads will need, going by its keys. Each has both keys, and other objects seldom do. */
export function* bytesForWorkloads(text: string, isJson: boolean): Steps<number> {
  const keys = isJson ? JSON_KEYS : YAML_KEYS;
  let [images, containers, isStack] = [0, 0, false];
  for (const part of isJson ? [text] : outsideBlockScalars(text)) {
    images += yield* countOf(keys.image, part);
    containers += yield* countOf(keys.containers, part);
    isStack ||= !isJson && /^services:/m.test(part);
  }
  return (isStack ? images : Math.min(containers, images)) * (BYTES.workload + BYTES.image);
}

/** The lines of a `|` or `>` scalar may look like keys. So all lines that are indented under such a sign are left out. */
function* outsideBlockScalars(text: string): Generator<string> {
  const signs = new RegExp(BLOCK_SCALAR_START);
  const ends = new Map<number, RegExp>();
  for (let start = 0; start < text.length; signs.lastIndex = start) {
    const sign = signs.exec(text)?.index;
    yield text.slice(start, sign);
    if (sign === undefined) return;
    const lead = text.slice(text.lastIndexOf('\n', sign) + 1, sign);
    // With no key or dash before the sign, its text may have any indentation.
    if (!/^ *-\s|:\s/.test(lead)) return;
    const indent = lead.search(/[^ ]/);
    const end = cached(ends, indent, () => new RegExp(`\\n {0,${indent}}[^ \\r\\n]`, 'g'));
    end.lastIndex = sign;
    start = end.exec(text)?.index ?? text.length;
  }
}

function* countOf(pattern: RegExp, text: string): Steps<number> {
  let count = 0;
  // Another file may be counted during a pause, so the pattern's position must not be shared.
  for (const own = new RegExp(pattern); own.test(text);) if (++count % KEYS_PER_STEP === 0) yield;
  yield;
  return count;
}
