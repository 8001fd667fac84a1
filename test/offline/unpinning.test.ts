import { join } from 'node:path';
import { archiveSource, placeFile, placeService, placeWorkload, RegistryClient, saveBundle } from 'image-placement';
import { expect, test } from 'vitest';
import { run, stack } from '../cli/support.js';
import { deployment, ON_ARM64, read } from '../files/support.js';
import { status } from '../support/faults.js';
import { startRegistry } from '../support/registry.js';
import { classicSave, failure, platforms, scratch, sha256, twoPlatforms, writeTar } from './archives.js';

const service = (Image: string) => ({ Name: 'cache', TaskTemplate: { ContainerSpec: { Image } } });
const imageOf = ({ spec }: any) => spec.TaskTemplate.ContainerSpec.Image;
const codesOf = ({ warnings }: any) => warnings.map(({ code }: any) => code);

/** The pinned digest is for arm64. Its tag has since moved to amd64. */
async function setUp() {
  const registry = await startRegistry({ images: {} });
  const digest = registry.push('cache:1', ['linux/arm64']);
  const [tagged, bundle] = [`${registry.host}/cache:1`, join(scratch(), 'bundle.tar')];
  const pinned = `${tagged}@${digest}`;
  await saveBundle([pinned], bundle);
  registry.push('cache:1', ['linux/amd64']);
  return { registry, digest, tagged, pinned, bundle, sources: [archiveSource(bundle)] };
}

test('a pinned image from a bundle gives a warning, unless pins are asked for', async () => {
  const { pinned, sources } = await setUp();
  const placed = await placeService(service(pinned), { sources });
  expect([imageOf(placed), codesOf(placed)]).toEqual([pinned, ['PIN_NEEDS_REGISTRY']]);
  expect(codesOf(await placeService(service(pinned), { sources, pin: true }))).toEqual([]);
  expect(codesOf(await placeService(service(pinned)))).toEqual([]);
});

test("pin: 'remove' drops the digest and keeps its placement, though the tag has moved", async () => {
  const { digest, tagged, pinned, sources } = await setUp();
  for (const from of [sources, undefined]) {
    const placed = await placeService(service(pinned), { sources: from, pin: 'remove' });
    expect([imageOf(placed), platforms(placed), placed.warnings]).toEqual([tagged, ['linux/arm64'], []]);
    expect(placed.images).toMatchObject([{ image: pinned, digest }]);
  }
  expect(imageOf(await placeService(service(tagged), { pin: 'remove' }))).toBe(tagged);
});

test('it takes the tag from the record, and fails if there is none', async () => {
  const { digest, tagged, registry } = await setUp();
  const first = await placeService(service(tagged), { pin: 'digest-only' });
  expect(imageOf(await placeService(first.spec, { pin: 'remove' }))).toBe(tagged);
  expect(imageOf(await placeService(service(imageOf(first)), { pin: 'remove', previous: first.spec }))).toBe(tagged);
  const bare = service(`${registry.host}/cache@${digest}`);
  expect(await failure(placeService(bare, { pin: 'remove', fallback: 'unconstrained' }))).toMatchObject({
    code: 'INVALID_REFERENCE',
    message: expect.stringContaining('has no tag'),
  });
});

test('while the registry is down, a running pin goes, and an unpinned service stays as it is', async () => {
  const { registry, tagged, pinned } = await setUp();
  const [running, unpinned] = [
    await placeService(service(pinned)),
    await placeService(service(pinned), { pin: 'remove' }),
  ];
  registry.inject(status(503));
  const client = new RegistryClient({ retries: 0 });
  for (const previous of [running.spec, unpinned.spec]) {
    for (const image of [tagged, pinned]) {
      const placed = await placeService(service(image), { sources: [client], pin: 'remove', previous });
      expect([placed.spec, codesOf(placed)]).toEqual([unpinned.spec, ['USED_PREVIOUS']]);
    }
  }
  await client.close();
});

test('an archive that keeps no digests answers by the tag, and a registry does not', async () => {
  const { tagged } = await setUp();
  const gone = service(`${tagged}@${sha256('gone')}`);
  const sources = [archiveSource(writeTar(classicSave({ [tagged]: 'linux/386' })))];
  expect(platforms(await placeService(gone, { sources, pin: 'remove' }))).toEqual(['linux/386']);
  expect((await failure(placeService(gone, { sources }))).message).toContain("pin: 'remove'");
  expect((await failure(placeService(gone, { pin: 'remove' }))).code).toBe('NOT_FOUND');
});

test('it cannot be combined with repin, and says so of a Job and of a variable', async () => {
  const { pinned, sources } = await setUp();
  expect((await failure(placeService(service(pinned), { sources, pin: 'remove', repin: true }))).code).toBe(
    'INVALID_OPTION',
  );

  const job = {
    ...read(deployment('a', pinned)),
    apiVersion: 'batch/v1',
    kind: 'Job',
    metadata: { name: 'a', uid: '1' },
  };
  const kept = await placeWorkload(job, { sources, pin: 'remove' });
  expect([kept.spec.spec.template.spec.containers[0].image, codesOf(kept)]).toEqual([pinned, ['PLACEMENT_IMMUTABLE']]);

  const file = await placeFile(stack('$IMAGE'), { sources, pin: 'remove', env: { IMAGE: pinned } });
  expect([read(file.text).services.web.image, codesOf(file)]).toEqual(['$IMAGE', ['PIN_NEEDS_REGISTRY']]);
});

test('the command names --unpin, and a file that it unpinned stays as it is', async () => {
  const { tagged, pinned, bundle } = await setUp();
  const args = ['place', '-', '--offline', '--archive', bundle];
  expect((await run(args, { input: stack(pinned) })).stderr).toMatch(/Pass --unpin, .*\[PIN_NEEDS_REGISTRY\]/);
  const { stdout, stderr } = await run([...args, '--unpin'], { input: stack(pinned) });
  expect([read(stdout).services.web, stderr]).toMatchObject([
    { image: tagged, deploy: { placement: { constraints: ON_ARM64 } } },
    '',
  ]);
  expect((await run([...args, '--unpin'], { input: stdout })).stdout).toBe(stdout);
  expect((await run([...args, '--unpin', '--pin'])).code).toBe(2);
});

test('a file that was pinned outside the gap gives the warning inside it', async () => {
  const { pinned, sources } = await setUp();
  const { text } = await placeFile(stack(pinned), { pin: true });
  expect(codesOf(await placeFile(text, { sources }))).toEqual(['PIN_NEEDS_REGISTRY']);
});

test('combined archives give all of their platforms, though only one keeps the digest', async () => {
  const { layout, files, index, arm64 } = twoPlatforms();
  layout.drop(arm64.digest);
  const sources = [archiveSource([writeTar(files), writeTar(classicSave({ 'app:1': 'linux/arm64' }))])];
  const placed = await placeService(service(`app:1@${index.digest}`), { sources, pin: 'remove' });
  expect([platforms(placed), placed.warnings]).toEqual([['linux/amd64', 'linux/arm64'], []]);
});

test('a new digest gets neither the placement nor the bundled platforms of the old one', async () => {
  const { tagged, pinned, sources } = await setUp();
  const options = { sources, pin: 'remove' } as const;
  const { spec: previous } = await placeService(service(pinned), options);
  expect((await failure(placeService(service(`${tagged}@${sha256('new')}`), { ...options, previous }))).code).toBe(
    'NOT_FOUND',
  );
});

test('in an outage, an archive that knows only the tag does not move a running service', async () => {
  const { registry, tagged, pinned } = await setUp();
  const { spec: previous } = await placeService(service(pinned), { pin: 'remove' });
  registry.inject(status(503));
  const client = new RegistryClient({ retries: 0 });
  const sources = [client, archiveSource(writeTar(classicSave({ [tagged]: 'linux/386' })))];
  expect((await placeService(service(pinned), { sources, pin: 'remove', previous })).spec).toEqual(previous);
  await client.close();
});

test('a tag that has another digest, in the bundle or in the file, gives a warning', async () => {
  const { registry, tagged, pinned, bundle } = await setUp();
  await saveBundle([pinned, tagged], bundle);
  const placed = await placeService(service(pinned), { sources: [archiveSource(bundle)], pin: 'remove' });
  expect([platforms(placed), codesOf(placed)]).toEqual([['linux/arm64'], ['TAG_MOVED']]);

  const both = `${stack(pinned)}  db:\n    image: ${tagged}@${registry.push('cache:1', ['linux/amd64'])}\n`;
  expect(codesOf(await placeFile(both, { pin: 'remove' }))).toEqual(['TAG_MOVED', 'TAG_MOVED']);
});
