/** What the results and edits need, in bytes, as measured. */
export const BYTES = { workload: 4200, image: 1200, problem: 1000, document: 16 };

// Inside a JSON string the quotes would be escaped, so these match only keys.
const CONTAINERS_KEY = /"(?:containers|ContainerSpec)"\s*:/g;
const IMAGE_KEY = /"[iI]mage"\s*:/g;

/** What the workloads of JSON text will need. Each has both keys, and other objects seldom do. */
export function bytesForWorkloads(json: string): number {
  const workloads = Math.min(countOf(CONTAINERS_KEY, json), countOf(IMAGE_KEY, json));
  return workloads * (BYTES.workload + BYTES.image);
}

function countOf(pattern: RegExp, text: string): number {
  let count = 0;
  while (pattern.test(text)) count += 1;
  return count;
}
