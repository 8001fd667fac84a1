import { cached } from '../util/data.js';
import type { Steps } from '../util/pause.js';

/** What the results and edits need, in bytes, as measured. */
export const BYTES = { workload: 4200, image: 1200, problem: 1000, document: 16 };

// Inside a JSON string the quotes would be escaped, so these match only keys.
const JSON_KEYS = { containers: /"(?:containers|ContainerSpec)"\s*:/g, image: /"[iI]mage"\s*:/g };
const YAML_KEYS = { containers: /\n *containers:\s/g, image: /\n[ -]*image:\s/g };
const MATCHES_PER_STEP = 1000;
const BLOCK_SCALAR_START = /[|>][-+\d]{0,2}[ \t]*[#\r\n]/g;

/** The least that a text's workloads will need, going by its keys. Each has both keys, and other objects seldom do. */
export function* bytesForWorkloads(text: string, isJson: boolean): Steps<number> {
  const counted = isJson ? text : yield* withoutBlockScalars(text);
  const keys = isJson ? JSON_KEYS : YAML_KEYS;
  const images = yield* countOf(keys.image, counted);
  const isStack = !isJson && /^services:/m.test(counted);
  const workloads = isStack ? images : Math.min(yield* countOf(keys.containers, counted), images);
  return workloads * (BYTES.workload + BYTES.image);
}

/** The lines of a `|` or `>` scalar may look like keys. So all lines that are indented under such a sign are left out. */
function* withoutBlockScalars(text: string): Steps<string> {
  const signs = new RegExp(BLOCK_SCALAR_START);
  const ends = new Map<number, RegExp>();
  const parts: string[] = [];
  for (let start = 0; start < text.length; signs.lastIndex = start) {
    const sign = signs.exec(text)?.index;
    if (parts.push(text.slice(start, sign)) % MATCHES_PER_STEP === 0) yield;
    if (sign === undefined) break;
    const lead = text.slice(text.lastIndexOf('\n', sign) + 1, sign);
    // With no key or dash before the sign, its text may have any indentation.
    if (!/^ *-\s|:\s/.test(lead)) break;
    const indent = lead.search(/[^ ]/);
    const end = cached(ends, indent, () => new RegExp(`\\n {0,${indent}}[^ \\r\\n]`, 'g'));
    end.lastIndex = sign;
    start = end.exec(text)?.index ?? text.length;
  }
  yield;
  return parts.join('');
}

function* countOf(pattern: RegExp, text: string): Steps<number> {
  let count = 0;
  yield;
  // Another file may be counted during a pause, so the pattern's position must not be shared.
  for (const own = new RegExp(pattern); own.test(text);) if (++count % MATCHES_PER_STEP === 0) yield;
  yield;
  return count;
}
