import { setTimeout } from 'node:timers/promises';
import { RegistryClient, resolveImages } from '../../../dist/index.js';
import { growthRow, mib, worstOf } from '../report.js';
import { checkAnswers, referenceOf, times } from '../workload.js';

export const imageCount = 20_000;

const DEFAULT_CACHE_BYTES = 32 * 2 ** 20;

export function trials({ hosts }) {
  return [2000, imageCount].map((count) => ({ maxRounds: 2, args: { count, host: hosts.http2 } }));
}

async function memoryInUse() {
  // Buffers are released a moment after the collection that finds them dead.
  globalThis.gc();
  await setTimeout(50);
  globalThis.gc();
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}

async function resolveAndCheck(client, host, count) {
  const images = times(count, (number) => referenceOf(host, number));
  const start = performance.now();
  const answers = [...(await resolveImages(images, { sources: [client] })).values()];
  const elapsed = performance.now() - start;
  checkAnswers(answers, count);
  return { ms: elapsed };
}

export async function measure({ count, host }) {
  const before = await memoryInUse();
  const client = new RegistryClient();
  const sample = await resolveAndCheck(client, host, count);
  // The results are gone by now, and the client is not.
  const held = (await memoryInUse()) - before;
  await client.close();
  return { ...sample, held };
}

export function rows([small, large]) {
  const [heldSmall, heldLarge] = [small, large].map((trial) => worstOf(trial, 'held'));
  return [
    growthRow('2,000 and 20,000 images', [small, large]),
    [
      '2,000 and 20,000 images, memory kept',
      'Beside the results, within the 32 MiB cache bound',
      `${mib(heldSmall)} and ${mib(heldLarge)}`,
      Math.max(heldSmall, heldLarge) <= DEFAULT_CACHE_BYTES,
    ],
  ];
}
