import type { Steps } from '../pause.js';

/** What the results and edits need, in bytes, as measured. */
export const BYTES = { workload: 4200, image: 1200, problem: 1000, document: 16 };

// Inside a JSON string the quotes would be escaped, so these match only keys.
const JSON_KEYS = { containers: /"(?:containers|ContainerSpec)"\s*:/g, image: /"[iI]mage"\s*:/g };
const YAML_KEYS = { containers: /\n *containers:\s/g, image: /\n[ -]*image:\s/g };
const KEYS_PER_STEP = 1000;
const BLOCK_SCALAR_START = /[|>][-+\d]{0,2}[ \t]*[#\r\n]/;

/** The least that a text's workloads will need, going by its keys. Each has both keys, and other objects seldom do. */
export function* bytesForWorkloads(text: string, isJson: boolean): Steps<number> {
  // The lines of a `|` or `>` scalar may look like keys, so we count only up to the first.
  const counted = isJson ? text : text.slice(0, BLOCK_SCALAR_START.exec(text)?.index);
  const keys = isJson ? JSON_KEYS : YAML_KEYS;
  const images = yield* countOf(keys.image, counted);
  const isStack = !isJson && /^services:/m.test(counted);
  const workloads = isStack ? images : Math.min(yield* countOf(keys.containers, counted), images);
  return workloads * (BYTES.workload + BYTES.image);
}

function* countOf(pattern: RegExp, text: string): Steps<number> {
  let count = 0;
  yield;
  // Another file may be counted during a pause, so the pattern's position must not be shared.
  for (const own = new RegExp(pattern); own.test(text);) if (++count % KEYS_PER_STEP === 0) yield;
  yield;
  return count;
}
