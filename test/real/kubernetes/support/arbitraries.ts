import fc from 'fast-check';
import { ARCH, BUILD, FLEET, OS } from './fleet.js';

/** Set SEED to try other cases. */
export const seed = Number(process.env.SEED ?? 1);

/** Present in one case out of `oneIn`. */
export const sometimes = <T>(oneIn: number, value: fc.Arbitrary<T>) =>
  fc.oneof({ arbitrary: value, weight: 1 }, { arbitrary: fc.constant(undefined), weight: oneIn - 1 });

/** Plain JSON cases, spread evenly: fast-check's bias towards small values would repeat the simplest ones. */
export const sample = <T>(arbitrary: fc.Arbitrary<T>, count: number): T[] =>
  JSON.parse(JSON.stringify(fc.sample(fc.noBias(arbitrary), { seed, numRuns: count })));

const PLATFORMS = [
  ...['amd64', 'amd64/v3', 'arm64', 'arm/v6', 'arm/v7', '386', 'ppc64le', 'riscv64', 's390x'].map(
    (cpu) => `linux/${cpu}`,
  ),
  ...[14393, 17763, 19041, 20348, 26100, 29500].map((build) => `windows(10.0.${build}.1234)/amd64`),
  'windows(10.0.26100.1)/arm64',
  'windows/amd64',
];

/** An index, or sometimes a single manifest. */
export const imagePlatforms = fc.oneof(
  { weight: 6, arbitrary: fc.shuffledSubarray(PLATFORMS, { minLength: 2, maxLength: 12 }) },
  { weight: 1, arbitrary: fc.constantFrom(...PLATFORMS) },
);

const LABEL_VALUES = {
  [OS]: ['linux', 'windows'],
  [ARCH]: ['amd64', 'arm64', 'arm', '386', 's390x', 'x86_64'],
  [BUILD]: ['10.0.17763', '10.0.20348', '10.0.26100', '10.0.29500'],
  zone: ['a', 'b', 'A', ''],
  disks: ['1', '4', '8'],
};
const label = fc.constantFrom(...Object.entries(LABEL_VALUES));

const expression = fc.oneof(
  {
    weight: 4,
    arbitrary: label.chain(([key, values]) =>
      fc.record({
        key: fc.constant(key),
        operator: fc.constantFrom('In', 'NotIn'),
        values: fc.shuffledSubarray(values, { minLength: 1, maxLength: values.length - 1 }),
      }),
    ),
  },
  fc.record({ key: label.map(([key]) => key), operator: fc.constantFrom('Exists', 'DoesNotExist') }),
  // The API accepts comparisons of text that is not an integer; they match nothing.
  fc.record({
    key: fc.constantFrom('disks', 'disks', 'disks', BUILD),
    operator: fc.constantFrom('Gt', 'Lt'),
    values: fc.tuple(fc.constantFrom('1', '4', '04', '10', '4.5', '10.0.17763')),
  }),
);

const field = fc.record({
  key: fc.constant('metadata.name'),
  operator: fc.constantFrom('In', 'NotIn'),
  values: fc.tuple(fc.constantFrom(...FLEET.map(({ metadata }) => metadata.name))),
});

const term = fc.oneof(
  {
    weight: 10,
    arbitrary: fc.record({
      matchExpressions: fc.array(expression, { minLength: 1, maxLength: 2 }),
      matchFields: sometimes(6, fc.array(field, { minLength: 1, maxLength: 2 })),
    }),
  },
  fc.record({ matchFields: fc.tuple(field) }),
  fc.constantFrom({}, { matchExpressions: [] }),
);

const nodeAffinity = fc.record({
  requiredDuringSchedulingIgnoredDuringExecution: fc.option(
    fc.record({ nodeSelectorTerms: fc.array(term, { minLength: 1, maxLength: 3 }) }),
    { freq: 8, nil: undefined },
  ),
  preferredDuringSchedulingIgnoredDuringExecution: sometimes(
    5,
    fc.constant([
      { weight: 100, preference: { matchExpressions: [{ key: OS, operator: 'In', values: ['windows'] }] } },
    ]),
  ),
});

/** The part of a pod spec in which users choose nodes. */
export const userConstraints = fc.record({
  nodeSelector: sometimes(
    4,
    label.chain(([key, values]) => fc.constantFrom(...values).map((value) => ({ [key]: value }))),
  ),
  affinity: fc.option(fc.record({ nodeAffinity }), { freq: 8, nil: undefined }),
});

/** Whether placing refused a random pod because its own rules, or those with its images, leave no node. */
export const runsNowhere = (error) => error.code === 'NO_COMMON_PLATFORM' || error.path?.at(-1) === 'nodeSelectorTerms';
