import fc from 'fast-check';
import { placeWorkload } from 'image-placement';
import pLimit from 'p-limit';
import { expect, test } from 'vitest';
import { imagePlatforms, runsNowhere, sample, seed, sometimes, userConstraints } from './support/arbitraries.js';
import { ARCH, BUILD, FLEET, nodesThatPull, OS } from './support/fleet.js';
import { useLab } from './support/lab.js';
import { WORKLOADS, podSpec } from './support/workloads.js';

const lab = useLab(FLEET);

test('the probe finds every node for a pod with no constraints, and none for an impossible one', async () => {
  expect(await lab.admittedNodes(podSpec('any'))).toEqual(FLEET.map(({ metadata }) => metadata.name).sort());
  expect(await lab.admittedNodes({ ...podSpec('any'), nodeSelector: { zone: 'nowhere' } })).toEqual([]);
});

const imagesAndOptions = fc.record({
  images: fc.array(imagePlatforms, { minLength: 1, maxLength: 3 }),
  // When present, the pod was first placed for this image, so the placement under test is an update.
  formerImage: sometimes(3, imagePlatforms),
  options: fc.record({
    allow32BitOn64Bit: sometimes(5, fc.constant(true)),
    windows: sometimes(5, fc.constant({ isolation: 'hyperv' as const })),
  }),
});

async function placeUnlessImpossible(pod, options) {
  try {
    return (await placeWorkload(pod, options)).spec;
  } catch (error) {
    if (runsNowhere(error)) return undefined;
    throw error;
  }
}

async function admittedAfterPlacing(user, { images, formerImage, options }) {
  const [main, ...others] = await Promise.all(images.map((platforms) => lab.push(platforms)));
  const containers = {
    ...podSpec(main, ...others.slice(1)),
    initContainers: others.slice(0, 1).map((image) => ({ name: 'init', image })),
  };
  let pod = WORKLOADS.Pod('random', { ...user, ...podSpec(formerImage ? await lab.push(formerImage) : main) });
  if (formerImage) pod = (await placeUnlessImpossible(pod, {})) ?? pod;
  const placed = await placeUnlessImpossible({ ...pod, spec: { ...pod.spec, ...containers } }, options);
  return placed ? lab.admittedNodes(placed.spec) : [];
}

test(`pods are bound to the nodes that can run them and no others (seed ${seed})`, { timeout: 900_000 }, async () => {
  const groups = sample(fc.tuple(userConstraints, fc.array(imagesAndOptions, { minLength: 3, maxLength: 3 })), 160);
  const results = [];
  await pLimit(12).map(groups, async ([user, inputs]) => {
    // The scheduler itself says what the user's constraints mean, and the oracle says what the images need.
    const chosenByUser = await lab.admittedNodes({ ...user, ...podSpec('any') });
    for (const input of inputs) {
      const expected = chosenByUser.filter((node) =>
        input.images.every((image) => nodesThatPull(image, input.options).includes(node)),
      );
      const admitted = await admittedAfterPlacing(user, input);
      results.push({ input: JSON.stringify({ user, ...input }), expected, admitted });
    }
  });

  expect(results.filter(({ admitted, expected }) => String(admitted) !== String(expected))).toEqual([]);
  // The cases are worth running only if enough of them bind somewhere, and they reach every node.
  expect(results.filter(({ admitted }) => admitted.length > 0).length).toBeGreaterThanOrEqual(200);
  expect(new Set(results.flatMap(({ admitted }) => admitted)).size).toBe(FLEET.length);
});

/** The platform of each node that has a build label, if it needs one. */
const MEMBERS = FLEET.flatMap(({ metadata: { name, labels } }) => {
  if (labels[OS] === 'windows' && !labels[BUILD]) return [];
  return { name, platform: `${labels[OS]}${labels[BUILD] ? `(${labels[BUILD]})` : ''}/${labels[ARCH]}` };
});

test(`on its members, \`fleet\` changes no verdict of the scheduler (seed ${seed})`, { timeout: 900_000 }, async () => {
  const fleets = fc.shuffledSubarray([...new Set(MEMBERS.map(({ platform }) => platform))], { minLength: 2 });
  const cases = sample(fc.tuple(sometimes(2, userConstraints), imagesAndOptions, fleets), 150);
  const results = await pLimit(12).map(cases, async ([user, input, fleet]) => {
    const isMember = (node: string) => MEMBERS.some(({ name, platform }) => name === node && fleet.includes(platform));
    const without = await admittedAfterPlacing(user, input);
    const withIt = await admittedAfterPlacing(user, { ...input, options: { ...input.options, fleet } });
    return {
      input: JSON.stringify({ user, input, fleet }),
      without: without.filter(isMember),
      withIt: withIt.filter(isMember),
    };
  });
  expect(results.filter(({ without, withIt }) => String(without) !== String(withIt))).toEqual([]);
  expect(results.filter(({ withIt }) => withIt.length > 0).length).toBeGreaterThanOrEqual(60);
});

test('a fallback decides when the image cannot be resolved', async () => {
  const { spec } = await placeWorkload(podSpec(`${lab.registry.host}/team/missing:1`), {
    fallbackOn: ['NOT_FOUND'],
    fallback: { platforms: ['linux/arm64', 'linux/s390x'], nodeSelector: { zone: 'a' } },
  });
  expect(await lab.admittedNodes(spec)).toEqual(['arm64-a', 's390x']);
});

test('a data-only image does not narrow its pod', async () => {
  const [tool, data] = [await lab.push(['linux/amd64', 'linux/arm64']), await lab.push('linux/amd64')];
  const { spec } = await placeWorkload(podSpec(tool, data), { overrides: { [data]: 'any' } });
  expect(await lab.admittedNodes(spec)).toEqual(['amd64-a', 'amd64-b', 'arm64-a', 'arm64-b']);
});

test('spec.os, which the scheduler ignores, narrows the placement', async () => {
  const pod = { ...podSpec(await lab.push(['linux/s390x', 'windows(10.0.17763.1)/amd64'])), os: { name: 'windows' } };
  expect(await lab.admittedNodes(pod)).toContain('s390x');
  expect(await lab.admittedNodes((await placeWorkload(pod)).spec)).toEqual(['win-2019']);
});
