import { deepStrictEqual, ok } from 'node:assert';
import * as sdk from '../../../dist/index.js';
import { medianOf, number, ratio } from '../report.js';
import { deployment, service } from '../specs.js';
import { buildImage, IMAGES, platformText, referenceOf, times } from '../workload.js';

const PASSES = 25;

const SCHEDULERS = {
  placeServiceSync: {
    make: service,
    written: (spec) => spec.TaskTemplate.Placement.Platforms.map(({ Architecture }) => Architecture),
    spelling: { arm: 'armv7l' },
  },
  placeWorkloadSync: {
    make: deployment,
    written: (spec) =>
      spec.spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms
        .flatMap(({ matchExpressions }) => matchExpressions)
        .flatMap(({ key, values }) => (key === 'kubernetes.io/arch' ? values : [])),
    spelling: {},
  },
};

export function trials({ hosts }) {
  return Object.keys(SCHEDULERS).map((call) => ({ args: { call, host: hosts.http2 } }));
}

/** Microseconds an item, after as many passes again to warm up. */
function timeEach(items, work) {
  let results;
  const [, elapsed] = times(2, () => {
    const start = performance.now();
    for (let pass = 0; pass < PASSES; pass += 1) results = items.map((item) => work(item));
    return performance.now() - start;
  });
  return [(elapsed * 1000) / PASSES / items.length, results];
}

export async function measure({ call, host }) {
  const { make, written, spelling } = SCHEDULERS[call];
  const names = times(IMAGES, (at) => referenceOf(host, at));
  const images = await sdk.resolveImages(names);
  const [place, placed] = timeEach(names.map(make), (spec) => sdk[call](spec, { images }));
  const [roundTrip] = timeEach(placed, ({ spec }) => JSON.parse(JSON.stringify(spec)));

  placed.forEach(({ spec, platforms }, at) => {
    const expected = buildImage(at).platforms;
    deepStrictEqual(platforms.map(platformText).sort(), expected.toSorted());
    for (const [, cpu] of expected.map((text) => text.split('/'))) ok(written(spec).includes(spelling[cpu] ?? cpu));
  });
  return { place, roundTrip, times: place / roundTrip };
}

export function rows(trials) {
  return trials.map((trial) => [
    `\`${trial.args.call}\``,
    'Under 10x a JSON round trip of the placed spec',
    `${ratio(medianOf(trial, 'times'))}: ${number(medianOf(trial, 'place'), 1)} µs against ${number(medianOf(trial, 'roundTrip'), 1)} µs`,
    medianOf(trial, 'times') < 10,
  ]);
}
