import { placeWorkload, windowsRuntimeClass } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { FLEET } from './support/fleet.js';
import { useLab } from './support/lab.js';
import { podSpec } from './support/workloads.js';

const lab = useLab(FLEET);

const LTSC2016 = 'windows(10.0.14393.7428)/amd64';
const LTSC2019 = 'windows(10.0.17763.6414)/amd64';
const LTSC2022 = 'windows(10.0.20348.2762)/amd64';
const LTSC2025 = 'windows(10.0.26100.2033)/amd64';
const FROM_2022 = ['win-2022', 'win-2025', 'win-23h2', 'win-future'];
const EVERY_BUILD = ['win-2004', 'win-2016', 'win-2019', ...FROM_2022, 'win-unlabelled'];

async function nodesFor(images: (string | string[])[], fields = {}, options = {}) {
  const names = await Promise.all(images.map((platforms) => lab.push(platforms)));
  const { spec } = await placeWorkload({ ...podSpec(...names), ...fields }, options);
  return lab.admittedNodes(spec);
}

describe('by affinity', () => {
  test.each([
    [[LTSC2016], 'process', ['win-2016']],
    [[LTSC2019], 'process', ['win-2019']],
    [[LTSC2022], 'process', FROM_2022],
    [[LTSC2025], 'process', ['win-2025', 'win-future']],
    [['windows(10.0.29500.1)/amd64'], 'process', ['win-future']],
    [['windows/amd64'], 'process', EVERY_BUILD],
    [[LTSC2019, LTSC2025], 'process', ['win-2019', 'win-2025', 'win-future']],
    [[LTSC2019, 'linux/arm64'], 'process', ['arm64-a', 'arm64-b', 'win-2019']],
    [LTSC2019, 'hyperv', ['win-2004', 'win-2019', ...FROM_2022]],
    [[LTSC2019], 'hyperv', ['win-2019']],
    [[LTSC2025], 'hyperv', ['win-2025', 'win-future']],
  ])('%j under %s isolation goes to %j', async (platforms, isolation, expected) => {
    expect(await nodesFor([platforms], {}, { windows: { isolation } })).toEqual(expected);
  });

  test("builds are intersected across a pod's images", async () => {
    const images = [
      [LTSC2016, LTSC2019, LTSC2022],
      [LTSC2019, LTSC2025],
    ];
    expect(await nodesFor(images)).toEqual(['win-2019', 'win-2025', 'win-future']);
  });

  test('minimumBuild rules out older hosts', async () => {
    const options = { windows: { minimumBuild: '1709' } };
    expect(await nodesFor(['windows/amd64'], {}, options)).toEqual(['win-2004', 'win-2019', ...FROM_2022]);
  });

  test("a HostProcess pod ignores a single manifest's build, but not an index entry's", async () => {
    const hostProcess = { hostNetwork: true, securityContext: { windowsOptions: { hostProcess: true } } };
    expect(await nodesFor([LTSC2019], hostProcess)).toEqual(EVERY_BUILD);
    expect(await nodesFor([[LTSC2019]], hostProcess)).toEqual(['win-2019']);
  });
});

describe('through a generated RuntimeClass', () => {
  async function createClass(release: string, isolation: 'process' | 'hyperv', name?: string) {
    const { metadata } = await lab.api.create(windowsRuntimeClass(release, { isolation, name }));
    const { items } = await lab.api.get('/apis/node.k8s.io/v1/runtimeclasses');
    return { fields: { runtimeClassName: metadata.name }, options: { runtimeClasses: items } };
  }

  test.each([
    ['ltsc2019', 'process', [LTSC2019, LTSC2022, 'linux/amd64'], ['win-2019']],
    ['ltsc2022', 'process', [LTSC2019, LTSC2022, 'linux/amd64'], ['win-2022']],
    ['ltsc2025', 'process', LTSC2022, ['win-2025']],
    ['ltsc2022', 'hyperv', LTSC2019, ['win-2022']],
  ] as const)('%s with %s isolation takes %j to %j', async (release, isolation, platforms, expected) => {
    const { fields, options } = await createClass(release, isolation);
    expect(await nodesFor([platforms], fields, options)).toEqual(expected);
  });

  test('a Hyper-V class that was not passed still takes an older image', async () => {
    const { fields } = await createClass('ltsc2022', 'hyperv', 'not-passed');
    expect(await nodesFor([LTSC2019], fields)).toEqual(['win-2022']);
  });

  test('the class alone selects its build', async () => {
    const { fields } = await createClass('1809', 'process', 'alone');
    expect(await lab.admittedNodes({ ...podSpec('any'), ...fields })).toEqual(['win-2019']);
  });

  test('a class that cannot run the image is refused, where the cluster would leave the pod pending', async () => {
    const { fields, options } = await createClass('ltsc2022', 'process', 'too-new');
    await expect(nodesFor([[LTSC2019]], fields, options)).rejects.toMatchObject({ code: 'NO_COMMON_PLATFORM' });
    expect(await nodesFor([[LTSC2019]], fields)).toEqual([]);
  });
});
