import { readFileSync } from 'node:fs';
import { audit, findImages, placeFile, placeService, placeWorkload } from 'image-placement';
import { admissionHandler } from 'image-placement/webhook';
import { describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { AMD, answer, ARM64, codes, digestOf } from '../support/answers.js';
import * as kube from '../support/kubernetes.js';
import * as swarm from '../support/swarm.js';
import { app, startLab } from '../verify/support.js';
import { admit, daemonSet } from '../webhook/support.js';

// What a placement notes for later calls, which may have other options.

const KINDS = [
  {
    name: 'a service',
    build: (image: string) => swarm.service(image),
    place: placeService as any,
    nodes: [swarm.swarmNode('amd64', 'linux', 'x86_64'), swarm.swarmNode('arm64', 'linux', 'aarch64')],
    admitted: swarm.admitted,
    imageOf: swarm.imageOf,
  },
  {
    name: 'a DaemonSet',
    build: daemonSet,
    place: placeWorkload as any,
    nodes: [kube.kubeNode('amd64', 'linux', 'amd64'), kube.kubeNode('arm64', 'linux', 'arm64')],
    admitted: kube.admitted,
    imageOf: (object: any) => kube.imagesOf(object)[0],
  },
];

const retagged = (spec: any, from: string, to: string) =>
  JSON.parse(JSON.stringify(spec).replace(`mage":"${from}@`, `mage":"${to}@`));

describe.each(KINDS)('$name', ({ build, place, nodes, admitted, imageOf }) => {
  async function start(...entries: ReturnType<typeof app>[]) {
    const lab = await startLab({}, { cache: { maxBytes: 0 } });
    lab.push(entries);
    const sources = [lab.client];
    const auditOf = async (spec: any) => (await audit([spec], { sources, nodes, target: ARM64 })).items[0];
    return { ...lab, sources, auditOf, spec: build(lab.image) };
  }

  test('stays off a platform that was proved wrong, for as long as the image has that entry', async () => {
    const { sources, auditOf, spec, push } = await start(app(AMD), app(ARM64, 'amd64'));
    const live = (await place(spec, { sources, verify: 'content' })).spec;
    const again = [await place(live, { sources }), await place(spec, { sources, previous: live, verify: false })];
    for (const placed of again) expect([placed.spec, codes(placed)]).toEqual([live, ['PLATFORM_MISLABELLED']]);
    const item = await auditOf(live);
    expect([item.status, item.fix, item.blockers[0].cause]).toEqual(['ok', undefined, 'image']);
    const overridden = await place(live, { sources, overrides: { '*': [AMD, ARM64] } });
    expect(admitted(overridden.spec, nodes)).toEqual(['amd64', 'arm64']);

    push([app(AMD), app(ARM64, 'amd64'), app('linux/s390x')]);
    expect(admitted((await place(spec, { sources, previous: live })).spec, nodes)).toEqual(['amd64']);
    push([app(AMD), app(ARM64)]);
    const repaired = (await place(spec, { sources, previous: live })).spec;
    expect([admitted(repaired, nodes), JSON.stringify(repaired).includes('wrong')]).toEqual([
      ['amd64', 'arm64'],
      false,
    ]);
  });

  test('notes a verdict that changes no rule, and restarts nothing for it', async () => {
    const { sources, spec, push } = await start(app(AMD));
    const first = (await place(spec, { sources, pin: false })).spec;
    push([app(AMD), app(ARM64, 'amd64')]);
    const noted = await place(spec, { sources, previous: first, verify: 'content' });
    expect([noted.restarts, admitted((await place(noted.spec, { sources })).spec, nodes)]).toEqual([false, ['amd64']]);
  });

  test.each([{ platforms: [AMD] }, { overrides: { '*': [AMD] } }])(
    'that %j narrowed is not widened by an audit',
    async (options) => {
      const { sources, auditOf, spec } = await start(app(AMD), app(ARM64));
      const live = (await place(spec, { sources, ...options })).spec;
      const item = await auditOf(live);
      expect([item.status, item.fix, item.reasons, item.blockers.length]).toEqual(['ok', undefined, [], 1]);
      // Placing goes by the options that it is given.
      expect(admitted((await place(live, { sources })).spec, nodes)).toEqual(['amd64', 'arm64']);
    },
  );

  test('follows a tag that the user edits beside our pin, but not beside a digest of their own', async () => {
    const { sources, spec, image, push } = await start(app(AMD));
    const next = image.replace(/1$/, '2');
    const { top } = push([app(ARM64)], '2');
    const ours = (await place(spec, { sources, pin: true })).spec;
    for (const more of [{ pin: true }, {}]) {
      const placed = await place(retagged(ours, image, next), { sources, ...more });
      expect([admitted(placed.spec, nodes), codes(placed)]).toEqual([['arm64'], []]);
      expect([next, `${next}@${top.digest}`]).toContain(imageOf(placed.spec));

      const theirs = retagged((await place(build(imageOf(ours)), { sources, ...more })).spec, image, next);
      const kept = await place(theirs, { sources, ...more });
      expect([imageOf(kept.spec), codes(kept)]).toEqual([imageOf(theirs), ['TAG_IGNORED']]);
    }
    expect(findImages(retagged(ours, image, next))).toEqual([next]);
  });

  test('and the audit agree about a sparse index, and after its fix nothing is left to do', async () => {
    const { sources, auditOf, spec } = await start(app(AMD), { platform: ARM64, absent: true });
    expect(admitted((await place(spec, { sources })).spec, nodes)).toEqual(['amd64']);
    const { status, fix } = await auditOf(spec);
    expect([status, admitted(fix!.spec, nodes)]).toEqual(['at-risk', ['amd64']]);
    expect(await auditOf(fix!.spec)).toMatchObject({ status: 'ok', reasons: [] });
    expect((await placeFile(JSON.stringify(fix!.spec), { sources })).changed).toBe(false);
  });
});

describe('in a file', () => {
  const digests = { 'app:1': digestOf('1'), 'app:2': digestOf('2') } as Record<string, string>;
  const resolve = async (image: string) => answer([AMD, ARM64], { digest: image.split('@')[1] ?? digests[image] });
  const options = { sources: [{ name: 'inventory', resolve }], pin: true };

  test.each([
    ['services:\n  web:\n    image: app:1\n', undefined],
    ['services:\n  web:\n    image: app:1\n', [AMD, ARM64]],
    [stringify(kube.deployment()), [AMD, ARM64]],
  ])('an edited tag moves our pin: %j, fleet %j', async (text, fleet) => {
    const first = await placeFile(text, { ...options, fleet });
    const second = await placeFile(first.text.replace('image: app:1@', 'image: app:2@'), { ...options, fleet });
    expect(second.text).toContain(`image: app:2@${digests['app:2']}`);
  });
});

test('the webhook keeps what a pipeline narrowed a DaemonSet by', async () => {
  const { client, push, image } = await startLab();
  push([app(AMD), app(ARM64), app('linux/s390x', 'amd64')]);
  const handle = admissionHandler({ sources: [client] });
  const cases = [{ platforms: [AMD] }, { overrides: { '*': [ARM64] } }, { verify: 'content' as const }];
  for (const options of cases) {
    const { spec } = await placeWorkload(daemonSet(image), { sources: [client], ...options });
    const edited = kube.edit(spec, ({ containers }) => (containers[0].args = ['-v']));
    expect((await admit(handle, spec)).patch).toEqual([]);
    expect((await admit(handle, edited, { operation: 'UPDATE', oldObject: spec })).patch).toEqual([]);
  }
});

test('the fix for an injected image outlasts the next placement, until the pods show that it is needless', async () => {
  const images: Record<string, string[]> = { 'app:1': [AMD, ARM64], 'proxy:1': [AMD] };
  const sources = [{ name: 'inventory', resolve: async (image: string) => answer(images[image]) }];
  const { nodes } = KINDS[1];
  const metadata = { name: 'agent-1', ownerReferences: [{ kind: 'DaemonSet', name: 'agent' }] };
  const pod = { apiVersion: 'v1', kind: 'Pod', metadata, spec: kube.podSpec(['app:1', 'proxy:1']) };
  const auditOf = async (...specs: object[]) => (await audit(specs, { sources, nodes })).items[0];

  const { spec } = (await auditOf(daemonSet('app:1'), pod)).fix!;
  expect((await placeFile(stringify(spec), { sources })).changed).toBe(false);
  expect(kube.admitted((await placeWorkload(daemonSet('app:1'), { sources, previous: spec })).spec)).toEqual(['amd64']);
  for (const item of [await auditOf(spec, pod), await auditOf(spec)])
    expect(item).toMatchObject({ status: 'ok', reasons: [] });
  images['proxy:1'] = [AMD, ARM64];
  expect(kube.admitted((await auditOf(spec, pod)).fix!.spec)).toEqual(['amd64', 'arm64']);
});

test('damaged notes count as none, with a warning', () => {
  const object = { ...kube.deployment(), metadata: { annotations: { 'image-placement/notes': '{"v":1,"wrong":7}' } } };
  const placed = kube.place(object, { 'app:1': [AMD] });
  expect([codes(placed), placed.spec.metadata]).toEqual([['RECORD_UNREADABLE'], undefined]);
});

// Never write these fixtures again: such notes live on in people's clusters.
const fixture = (name: string): any[] =>
  parse(readFileSync(new URL(`../fixtures/v2.0/${name}`, import.meta.url), 'utf8'));

test.each(fixture('narrowed.yaml'))(
  'the stored note `$note` of $name keeps an audit from widening it',
  async ({ name, spec }) => {
    const { nodes } = KINDS.find((kind) => kind.name === name)!;
    const sources = [{ name: 'inventory', resolve: async () => answer([AMD, ARM64]) }];
    const fixOf = async (object: object) => (await audit([object], { sources, nodes })).items[0].fix;
    const withoutNote = JSON.parse(JSON.stringify(spec).replace(/incomplete|overrides|injected/, 'unknown'));
    expect([await fixOf(spec), await fixOf(withoutNote)]).toEqual([undefined, expect.anything()]);
  },
);

describe.each(fixture('notes.yaml'))('the stored notes of $name', ({ name, spec }) => {
  const { nodes, admitted, place, imageOf } = KINDS.find((kind) => kind.name === name)!;
  const sources = [{ name: 'inventory', resolve: async () => answer([AMD, ARM64, 'linux/s390x']) }];

  test('keep a verdict, a limit and the author of a pin', async () => {
    const placed = await place(spec, { sources });
    expect([admitted(placed.spec, nodes), codes(placed)]).toEqual([['amd64'], ['PLATFORM_MISLABELLED']]);
    const { items } = await audit([spec], { sources, nodes, target: 'linux/s390x' });
    expect([items[0].fix, items[0].blockers[0].message]).toEqual([undefined, expect.stringContaining('`platforms`')]);
    const edited = await place(retagged(spec, 'app:1', 'app:2'), { sources });
    expect(imageOf(edited.spec).includes(imageOf(spec).split('@')[1])).toBe(name === 'a service');
  });
});
