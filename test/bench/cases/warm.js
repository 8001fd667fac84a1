import { join } from 'node:path';
import { RegistryClient } from '../../../dist/index.js';
import { medianOf, ms, worstOf } from '../report.js';
import { checkAnswer, checkAnswers, IMAGES, referenceOf, times } from '../workload.js';

const CALLERS = 1000;

export async function trials({ hosts, folder, sample }) {
  const disk = { step: 'disk', host: hosts.http2, directory: join(folder, 'cache') };
  // This process fills the cache, and each sample is a later one.
  await sample(import.meta.url, disk);
  const inMemory = [
    { step: 'tags', host: hosts.http2 },
    { step: 'tags', host: hosts.http1 },
    { step: 'digests', host: hosts.http2 },
    { step: 'ttl', host: hosts.http2 },
    { step: 'shared', host: hosts.http2 },
  ];
  return [disk, ...inMemory].map((args) => ({ args }));
}

export async function measure({ step, host, directory }, counts) {
  const client = new RegistryClient({ cache: { directory, tagTtlMs: step === 'ttl' ? 60_000 : undefined } });
  const resolveAll = (images) => Promise.all(images.map((image) => client.resolve(image)));
  let images = times(IMAGES, (number) => referenceOf(host, number));
  if (step === 'shared') {
    images = times(CALLERS, () => images[0]);
  } else if (step !== 'disk') {
    const first = await resolveAll(images);
    if (step === 'digests') images = images.map((image, at) => `${image}@${first[at].digest}`);
    await counts();
  }

  const start = performance.now();
  const answers = await resolveAll(images);
  const elapsed = performance.now() - start;
  if (step === 'shared') for (const answer of answers) checkAnswer(answer, 0);
  else checkAnswers(answers, IMAGES);
  await client.close();
  return { ms: elapsed, ...(await counts()) };
}

export function rows([disk, tags2, tags1, digests, ttl, shared]) {
  const always = (trial, expected) =>
    trial.samples.every((sample) => Object.entries(expected).every(([key, value]) => sample[key] === value));
  const unchanged = (server, trial) => [
    `Unchanged tags, ${server}`,
    'One HEAD each, no new connection',
    `${worstOf(trial, 'heads')} HEADs in ${worstOf(trial, 'requests')} requests, ${worstOf(trial, 'connections')} connections; ${ms(medianOf(trial))}`,
    always(trial, { heads: IMAGES, requests: IMAGES, connections: 0 }),
  ];
  const silent = (name, trial) => [
    name,
    'No request',
    `${worstOf(trial, 'requests')} requests; ${ms(medianOf(trial))}`,
    always(trial, { requests: 0 }),
  ];
  return [
    unchanged('HTTP/2', tags2),
    unchanged('HTTP/1.1', tags1),
    [
      'Unchanged tags, new process, disk cache',
      'One HEAD each, no manifest GET',
      `${worstOf(disk, 'heads')} HEADs, ${worstOf(disk, 'manifests')} GETs; ${ms(medianOf(disk))}`,
      always(disk, { heads: IMAGES, manifests: 0, configs: 0 }),
    ],
    silent('Known digests', digests),
    silent('Tags within `tagTtlMs`', ttl),
    [
      '1,000 concurrent calls for one image',
      'One look-up',
      `${worstOf(shared, 'manifests')} manifest GET in ${worstOf(shared, 'requests')} requests`,
      // The image has two platforms, and the presence of each is checked once.
      always(shared, { manifests: 1, heads: 2, tokens: 1 }),
    ],
  ];
}
