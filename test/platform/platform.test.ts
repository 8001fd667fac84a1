import fc from 'fast-check';
import { formatPlatform, parsePlatform, PlacementError } from 'image-placement';
import { expect, test } from 'vitest';
import { thrown } from '../support/answers.js';

test.each([
  ['linux/amd64', ['linux/x86_64', 'Linux/X86-64', 'linux/amd64/v1', ' linux/amd64 ']],
  ['linux/amd64/v3', ['linux/x86_64/v3', 'linux/amd64/3']],
  ['linux/arm64', ['linux/aarch64', 'linux/arm64/v8', 'linux/arm64/8', 'linux/arm64/v8.0']],
  ['linux/arm64/v9', ['linux/arm64/9', 'linux/arm64/v9.0']],
  ['linux/arm/v7', ['linux/arm', 'linux/armhf', 'linux/armv7l', 'linux/arm/7']],
  ['linux/arm/v6', ['linux/armel', 'linux/armv6l']],
  ['linux/arm/v5', ['linux/armv5tel']],
  ['linux/386', ['linux/i386', 'linux/i686', 'linux/386/sse2']],
  ['linux/loong64', ['linux/loongarch64']],
  ['darwin/arm64', ['macos/arm64']],
  ['windows(10.0.20348)/amd64', ['windows(ltsc2022)/amd64', 'windows(2022)/x86_64', 'windows(20348)/amd64']],
  ['windows(10.0.17763)/amd64', ['windows(1809)/amd64', 'windows(LTSC2019)/amd64']],
  ['windows(10.0.16299)/amd64', ['windows(1709)/amd64']],
  ['windows(10.0.17763.805)/amd64', []],
  ['windows(10.0.99999)/amd64', ['windows(99999)/amd64']],
  ['windows(+a+b)/amd64', ['windows(+b+a+b)/amd64']],
])('%s and its other spellings', (normal, others) => {
  for (const text of [normal, ...others]) expect(formatPlatform(parsePlatform(text))).toBe(normal);
});

test('every OCI field is read', () => {
  expect(parsePlatform('windows(10.0.17763.805+win32k)/arm/v7')).toStrictEqual({
    os: 'windows',
    architecture: 'arm',
    variant: 'v7',
    osVersion: '10.0.17763.805',
    osFeatures: ['win32k'],
  });
});

test.each([
  ['linux', /both the OS and the architecture/],
  ['amd64', /both the OS and the architecture/],
  ['amd64/linux', /OS comes first/],
  ['linus', /no known OS or architecture/],
  ['linux/*', /write os/],
  ['linux/arm/v7/x', /write os/],
  ['linux(%zz)/amd64', /percent escape/],
  ['windows(vista)/amd64', /not a Windows release/],
  ['windows(21H2)/amd64', /ambiguous.*19044 \(Windows 10 21H2\).*20348.*22000/],
  [null as any, /must be a string/],
])('%s is refused', (text, cause) => {
  expect(thrown(() => parsePlatform(text))).toMatchObject({
    code: 'INVALID_OPTION',
    message: expect.stringMatching(cause),
  });
});

test('a normal platform survives being written and read, whatever its version and features hold', () => {
  const text = fc.string({ unit: 'grapheme', minLength: 1, maxLength: 8 });
  const platform = fc.record({
    os: fc.constantFrom('linux', 'freebsd'),
    architecture: fc.constantFrom('amd64', 'arm64', 's390x'),
    osVersion: text,
    osFeatures: fc.uniqueArray(text, { minLength: 1, maxLength: 3 }).map((features) => features.sort()),
  });
  const property = fc.property(platform, (given) => void expect(parsePlatform(formatPlatform(given))).toEqual(given));
  fc.assert(property, { seed: 3, numRuns: 300 });
});

test('any text is refused, or has one normal form', () => {
  const parts = ['linux', 'windows', 'arm', 'arm64', 'i686', '/', '/', 'v7', '8', '.0', '(', ')', '+', '%41', '1809'];
  const property = fc.property(fc.array(fc.constantFrom(...parts), { maxLength: 6 }), (pieces) => {
    let platform;
    try {
      platform = parsePlatform(`linux/${pieces.join('')}`);
    } catch (error) {
      expect(error).toBeInstanceOf(PlacementError);
      return;
    }
    expect(parsePlatform(formatPlatform(platform))).toEqual(platform);
  });
  fc.assert(property, { seed: 4, numRuns: 3000 });
});

test.each<any>(['linux/amd64', null, { os: 'linux' }, { os: 'linux', architecture: 'arm', variant: 7 }])(
  'formatPlatform refuses %j with a PlacementError',
  (value) => {
    const expected = { name: 'PlacementError', code: 'INVALID_OPTION' };
    expect(() => formatPlatform(value)).toThrow(expect.objectContaining(expected));
  },
);
