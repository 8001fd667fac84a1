import { createHash } from 'node:crypto';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { release, working } from './builds.js';
import { type Call, type Correction, CORRECTIONS } from './corrections.js';
import { Dice, IMAGES, runtimeClass, type Subject, SUBJECTS } from './subjects.js';

const SEQUENCES = 600;
const STEPS = 6;

const OTHER_PLATFORMS = [
  'linux/arm64',
  'linux/arm/v6',
  'linux/arm/v7',
  'linux/386',
  'linux/s390x',
  'linux/amd64/v3',
  'windows(10.0.17763.1)/amd64',
  'windows(10.0.26100.1)/amd64',
];

/** A registry in memory. Both builds ask it the same questions. */
function createRegistry(dice: Dice) {
  const tags = new Map<string, string>();
  const images = new Map<string, string[]>();
  const registry = {
    outage: undefined as string | undefined,
    moveTags: () => tags.clear(),
    sourceFor: (sdk: any) => ({ name: 'registry', resolve: async (image: string) => resolve(sdk, image) }),
  };
  function push(name: string) {
    const digest = `sha256:${createHash('sha256').update(String(images.size)).digest('hex')}`;
    images.set(digest, [dice.oneIn(12) ? 'linux/ppc64le' : 'linux/amd64', ...dice.some(3, OTHER_PLATFORMS)]);
    tags.set(name, digest);
    return digest;
  }
  function resolve(sdk: any, image: string) {
    const { outage } = registry;
    if (outage && outage !== 'stale') throw new sdk.PlacementError(outage, `The cause is ${outage}.`, { image });
    const { repository, tag, digest: pin } = release.parseReference(image);
    const digest = pin ?? tags.get(`${repository}:${tag}`) ?? push(`${repository}:${tag}`);
    const platforms = images.get(digest)!.map(release.parsePlatform);
    const manifests = platforms.map((platform) => ({ platform }));
    const kind = platforms.length > 1 ? 'index' : 'manifest';
    const freshness = outage ?? 'live';
    return { reference: image, digest, kind, platforms, manifests, freshness, source: 'registry', warnings: [] };
  }
  return registry;
}

function createOptions(dice: Dice) {
  const rules = { constraints: ['node.labels.pool==any'], nodeSelector: { pool: 'any' } };
  return {
    pin: dice.pick(undefined, undefined, undefined, true, true, false, 'digest-only', 'remove'),
    fleet: dice.maybe(4, ['linux/amd64', ...dice.some(3, OTHER_PLATFORMS)]),
    tolerate: dice.maybe(5, true),
    prefer: dice.maybe(6, ['arm64']),
    fallback: dice.pick<unknown>(undefined, 'unconstrained', 'reject', { platforms: ['linux/amd64'] }, rules),
    overrides: dice.maybe(8, { '*/side:*': dice.pick<unknown>('any', ['linux/amd64', 'linux/arm/v7']) }),
    platforms: dice.maybe(8, dice.pick(['linux'], ['linux/amd64', 'linux/arm'])),
    allow32BitOn64Bit: dice.maybe(8, true),
    existingPlatforms: dice.maybe(8, 'replace'),
    runtimeClasses: dice.maybe(3, [runtimeClass(dice)]),
    windows: dice.maybe(2, {
      buildLabel: dice.maybe(2, 'build'),
      isolation: dice.maybe(4, 'hyperv'),
      minimumBuild: dice.maybe(5, 'ltsc2022'),
    }),
  };
}

/** Replaces one image, with any digest that placing gave it. The record keeps the old name, as it would in real use. */
function withNewImage(value: unknown, dice: Dice) {
  const image = /((?:\b[Ii]mage|Remote)"?: ?"?)[\w./:@-]+(?=["\s,}])/;
  const next = `$1${dice.pick(...IMAGES, 'app:2', 'app:3')}`;
  return typeof value === 'string'
    ? value.replace(new RegExp(`(?<!\\{"v":1,")${image.source}`), next)
    : JSON.parse(JSON.stringify(value).replace(image, next));
}

async function outcomeOf(sdk: any, { verb, input, options }: Call, registry: ReturnType<typeof createRegistry>) {
  try {
    const placed = await sdk[verb](structuredClone(input), { ...options, sources: [registry.sourceFor(sdk)] });
    const results = (placed.results ?? [placed]).map(({ images, ...rest }: any) => ({
      ...rest,
      spec: JSON.stringify(rest.spec),
      warnings: undefined,
      images: images.map(({ error, ...decision }: any) => ({ ...decision, error: error?.code })),
    }));
    const warnings = placed.warnings.map(({ code }: any) => code);
    return { output: placed.text ?? placed.spec, warnings, compared: { text: placed.text, results } };
  } catch (error: any) {
    if (!(error instanceof sdk.PlacementError)) throw error;
    return { warnings: [], compared: { code: error.code, path: error.path, image: error.image } };
  }
}

const corrected = new Set<Correction>();

/** Deploys one subject again and again. Gives how many of its deployments the release could place. */
async function runSequence(subject: Subject, dice: Dice): Promise<number> {
  const registry = createRegistry(dice);
  const shared = createOptions(dice);
  const history: unknown[] = [];
  let wanted = subject.create(dice);

  async function compare(input: unknown, extra: object) {
    const call = { verb: subject.verb, input, options: { ...shared, ...extra } };
    const [before, after] = [await outcomeOf(release, call, registry), await outcomeOf(working, call, registry)];
    // The release hid the digest of an image with a variable from the result, so as not to pin it.
    after.compared.results?.forEach(({ images }: any, at: number) =>
      images.forEach((decision: any, position: number) => {
        const isHidden =
          typeof input === 'string' && input.includes('$') && !before.compared.results?.[at]?.images[position]?.digest;
        if (isHidden && (call.options.pin || (call.options as any).repin)) delete decision.digest;
      }),
    );
    const [was, is] = [before, after].map(({ compared }) => JSON.stringify(compared));
    const differs = was !== is;
    const losesWarning = before.warnings.some((code: string) => !after.warnings.includes(code));
    const correction = differs || losesWarning ? CORRECTIONS.find((each) => each.appliesTo(call, was, is)) : undefined;
    if (correction) corrected.add(correction);
    else {
      expect({ call, ...after.compared }).toEqual({ call, ...before.compared });
      // New warnings are allowed, but none may be lost.
      expect(after.warnings).toEqual(expect.arrayContaining(before.warnings));
    }
    return { output: before.output, changed: after.compared.results?.some(({ changed }: any) => changed), correction };
  }

  for (let step = 0; step < STEPS; step += 1) {
    const action = step === 0 ? 'create' : dice.pick('edit', 'image', 'push', 'outage', 'outage', 'rollback');
    const live = history.at(-1);
    const isAfresh = live === undefined || (action !== 'rollback' && dice.oneIn(2));
    let input = structuredClone(isAfresh ? wanted : history.at(action === 'rollback' && history.length > 1 ? -2 : -1));
    if (action === 'edit') input = subject.edit(input, dice);
    if (action === 'image') input = withNewImage(input, dice);
    if (action === 'push') registry.moveTags();
    if (isAfresh) wanted = input;
    const isDown = action === 'outage' || dice.oneIn(8);
    registry.outage = isDown ? dice.pick('UNREACHABLE', 'TIMEOUT', 'NOT_FOUND', 'stale') : undefined;

    const previous = isAfresh || dice.oneIn(4) ? live : undefined;
    const { output } = await compare(input, { previous, repin: dice.maybe(action === 'push' ? 2 : 10, true) });
    if (output === undefined) continue;
    history.push(output);

    // An upgrade places again what the release placed, and must leave it alone wherever the release itself would.
    const again = await compare(output, {});
    if (!again.correction && JSON.stringify(again.output) === JSON.stringify(output)) expect(again.changed).toBe(false);
  }
  return history.length;
}

test.each(Object.entries(SUBJECTS))('%s are placed as the release placed them', async (_, subject) => {
  let placed = 0;
  const property = fc.asyncProperty(fc.noShrink(fc.infiniteStream(fc.noBias(fc.nat()))), async (numbers) => {
    placed += await runSequence(subject, new Dice(() => numbers.next().value));
  });
  await fc.assert(property, { seed: 13, numRuns: SEQUENCES });
  // Sequences that only fail would compare nothing but errors.
  expect(placed).toBeGreaterThan((SEQUENCES * STEPS) / 2);
});

test('each listed correction does change a result', () => {
  expect(CORRECTIONS.filter((correction) => !corrected.has(correction))).toEqual([]);
});
