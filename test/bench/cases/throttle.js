import { setTimeout as sleep } from 'node:timers/promises';
import { RegistryClient, resolveImages } from '../../../dist/index.js';
import { medianOf, ms, number, ratio, worstOf } from '../report.js';
import { checkAnswer, LIMITS, referenceOf, times } from '../workload.js';

export const imageCount = Math.max(...LIMITS.map(({ images }) => images));

export function trials({ hosts }) {
  return LIMITS.map((limit, at) => ({ args: { ...limit, host: hosts.limited[at] }, maxRounds: 3 }));
}

export async function measure({ host, images }, counts) {
  // Lets the bucket fill after the last sample.
  await sleep(1000);
  const names = times(images, (at) => referenceOf(host, at));
  const start = performance.now();
  const answers = [...(await resolveImages(names, { sources: [new RegistryClient()] })).values()];
  const elapsed = performance.now() - start;
  answers.forEach((answer, at) => answer instanceof Error || checkAnswer(answer, at));
  return { ms: elapsed, lost: answers.filter((answer) => answer instanceof Error).length, ...(await counts()) };
}

/** One challenge, a token for every two images, a manifest for each, and a config for three in ten. */
const fewestRequests = (images) => 1 + images / 2 + images + (images * 3) / 10;

export function rows(trials) {
  const limited = trials
    .filter(({ args }) => args.perSecond)
    .map((trial) => {
      const { perSecond, burst, status, images } = trial.args;
      const [time, lost] = [medianOf(trial), worstOf(trial, 'lost')];
      const least = ((fewestRequests(images) - burst) / perSecond) * 1000;
      const refused = number((100 * medianOf(trial, 'refused')) / medianOf(trial, 'requests'));
      return [
        `${images} images, ${perSecond} requests a second, bursts of ${burst}, ${status}`,
        'None lost, within 1.5x of the least time',
        `${ratio(time / least)}: ${ms(time)} against ${ms(least)}; ${lost} lost; ${refused}% of requests refused`,
        lost === 0 && time / least <= 1.5,
      ];
    });
  const [with429, with503] = trials.filter(({ args }) => !args.perSecond);
  const [time, reference, lost] = [
    medianOf(with429),
    medianOf(with503),
    worstOf(with429, 'lost') + worstOf(with503, 'lost'),
  ];
  return [
    ...limited,
    [
      `${with429.args.images} images, one request in ten refused with 429`,
      'None lost, within 1.5x of the same with 503',
      `${ratio(time / reference)}: ${ms(time)} against ${ms(reference)}; ${lost} lost`,
      lost === 0 && time / reference <= 1.5,
    ],
  ];
}
