import { formatPlatform, selectManifest } from 'image-placement';
import { expect, test } from 'vitest';
import { AMD, answer, ARM64, ARM7, thrown, windows } from '../support/answers.js';

function selected(platforms: string[], host: any, options?: any) {
  const entry = selectManifest(answer(platforms), host, options);
  return entry && formatPlatform(entry.platform);
}

test.each([
  [['linux/arm/v5', ARM7, 'linux/arm/v6'], 'linux/armv7l', ARM7],
  [['linux/arm/v5', ARM7, 'linux/arm/v6'], 'linux/armv6l', 'linux/arm/v6'],
  [[ARM7], 'linux/arm/v6', undefined],
  [[AMD, 'linux/amd64/v2', 'linux/amd64/v4'], 'linux/amd64/v3', 'linux/amd64/v2'],
  [['linux/amd64/v2', AMD], AMD, AMD],
  [[ARM64, 'linux/arm64/v8.5', 'linux/arm64/v8.6'], 'linux/arm64/v9', 'linux/arm64/v8.5'],
  [['linux/riscv64/rva22u64'], 'linux/riscv64/rva20u64', undefined],
  [[ARM7], ARM64, undefined],
  [[AMD], windows(20348), undefined],
  [[windows(17763), windows(20348), windows(26100)], 'windows(ltsc2019)/amd64', windows(17763)],
  [[windows(20348), windows(26100)], 'windows(27000)/amd64', windows(26100)],
  [['windows/amd64', windows(20348)], 'windows(ltsc2025)/amd64', windows(20348)],
  [['windows(10.0.17763+win32k)/amd64'], windows(17763), 'windows(10.0.17763+win32k)/amd64'],
  [['linux(+gpu)/amd64', AMD], AMD, AMD],
  [[AMD, 'linux(+gpu)/amd64'], 'linux(+gpu)/amd64', 'linux(+gpu)/amd64'],
])('of %j, a host %s runs %s', (platforms, host, expected) => {
  expect(selected(platforms, host)).toBe(expected);
});

test('a 32-bit entry is taken on request, and only where there is no 64-bit one', () => {
  const options = { allow32BitOn64Bit: true };
  expect(selected(['linux/arm/v6', ARM7], ARM64, options)).toBe(ARM7);
  expect(selected(['linux/386', AMD], { os: 'linux', architecture: 'x86_64' }, options)).toBe(AMD);
});

test('Hyper-V takes the newest build that is not newer than the host', () => {
  const builds = [14393, 17763, 26100].map(windows);
  expect(selected(builds, windows(20348))).toBeUndefined();
  expect(selected(builds, windows(20348), { isolation: 'hyperv' })).toBe(windows(17763));
});

test('an entry that an archive lacks is not selected', () => {
  const image = { ...answer([AMD, ARM64]), platforms: answer(AMD).platforms };
  expect(selectManifest(image, ARM64)).toBeUndefined();
  expect(selectManifest(image, AMD)).toBe(image.manifests[0]);
});

test('a bad host or isolation is refused', () => {
  expect(thrown(() => selected([AMD], { os: 'linux' })).message).toMatch(/architecture/);
  expect(thrown(() => selected([AMD], AMD, { isolation: 'vm' })).message).toMatch(/isolation/);
});
