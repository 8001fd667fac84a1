import * as sdk from 'image-placement';
import { describe, expect, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { codes, digestOf, failed, frozen } from '../support/answers.js';
import * as kubernetes from '../support/kubernetes.js';
import * as swarm from '../support/swarm.js';
import { sourceOf, stored, type StoredPlacement } from './stored.js';

// Specs and files as each release placed them. They live on in people's clusters, and an upgrade must not disturb them.

interface Kind {
  file: string;
  place: (input: any, options: any) => Promise<any>;
  /** The part in which a change replaces running tasks or pods. */
  restarting: (value: any) => unknown;
  /** The value as the cluster gives it back. */
  deployed?: (value: any) => unknown;
  /** The cases in which the user's own rules limit the platforms, with the nodes that those rules admit. */
  ownLimits?: Record<string, string[]>;
  admitted?: (value: any) => string[];
}

const withUid = (object: any, uid?: string) =>
  object.metadata ? { ...object, metadata: { ...object.metadata, uid } } : object;

const X86_NODES = ['x86_64', ...swarm.BUILDS.map(String), 'unlabelled'];

const KINDS: Kind[] = [
  {
    file: 'services.yaml',
    place: sdk.placeService,
    // Swarm replaces no task for a service's labels, but it runs a job again at any update.
    restarting: (spec) => (spec.Mode?.ReplicatedJob || spec.Mode?.GlobalJob ? spec : spec.TaskTemplate),
    ownLimits: {
      'rewritten constraint': X86_NODES,
      'rewritten constraint that another implies': X86_NODES,
      'rewritten os_version': ['20348', '26100', '27000'],
      'own Platforms': ['x86_64', 'aarch64'],
    },
    admitted(spec) {
      const Constraints = swarm.constraintsOf(spec).filter((constraint) => constraint !== 'node.role==worker');
      return swarm.admitted(swarm.edit(spec, (task) => (task.Placement.Constraints = Constraints)));
    },
  },
  {
    file: 'workloads.yaml',
    place: sdk.placeWorkload,
    // Pod templates lie at many paths, but never in the object's own metadata.
    restarting: (object) => ({ ...object, metadata: undefined }),
    deployed: (object) => withUid(object, 'uid'),
    ownLimits: { Windows: swarm.BUILDS.map(String) },
    admitted: kubernetes.admitted,
  },
  { file: 'files.yaml', place: sdk.placeFile, restarting: (text) => text },
];

const OUTAGE = { sources: [{ name: 'registry', resolve: () => Promise.reject(failed('UNREACHABLE')) }] };

const NEW_IMAGE = 'registry.example/next:2';
const NEW_IMAGES = {
  [NEW_IMAGE]: { digest: digestOf('next'), platforms: ['linux/amd64', 'linux/s390x', 'windows(10.0.26100.1)/amd64'] },
};

/** Options with which an image calls for no rule, pin or record. */
const RUNS_ANYWHERE = {
  overrides: { '*': 'any' },
  pin: false,
  platforms: undefined,
  tolerate: undefined,
  prefer: undefined,
};

/** Replaces every image. A record keeps the old one, as in real use, since it has no space after a colon. */
function withNewImage(value: any): any {
  // A Pod or a Job that exists cannot change, so its owner creates it again.
  if (typeof value !== 'string') return JSON.parse(withNewImage(JSON.stringify(withUid(value), null, 1)));
  return value.replace(/(\b(?:image|Image|Remote)"?: "?)(?:\$\{.*?\}|[\w./:@-])+/g, `$1${NEW_IMAGE}`);
}

const contentOf = (value: any) =>
  typeof value === 'string' ? parseAllDocuments(value, { merge: true }).map((document) => document.toJS()) : value;

/** Releases before 2.0 wrote no comment beside a field that shadows an anchor. No scheduler sees a comment. */
const withoutShadowComments = (value: any) =>
  typeof value === 'string' ? value.replace(/ # image-placement: shadows .*/g, '') : value;

/** What 2.0 adds to close nodes that cannot run the image. Swarm replaces no task on another node for that. */
const NEWER_CONSTRAINT = /^node\.(?:platform\.arch!=(?:i[345]86|armv5l)$|labels\.windows-build!=)/;

/** A placement without those constraints, if `released` lacks them. The record that lists them goes too. */
function withoutNewerConstraints(value: any, released: any): any {
  const [text, old] = [value, released].map((each) => JSON.stringify(contentOf(each)));
  const isNewer = (item: unknown) => typeof item === 'string' && NEWER_CONSTRAINT.test(item) && !old.includes(item);
  const isRecord = (key: string, item: unknown) => `${key}${item}`.includes('image-placement.record');
  const stripped = (json: string) =>
    JSON.parse(json, (key, item) => {
      if (Array.isArray(item))
        return item.some((one) => one && !isNewer(one)) ? item.filter((one) => one && !isNewer(one)) : undefined;
      return typeof item === 'string' && isRecord(key, item) ? undefined : item;
    });
  const gainsSome = text.match(/"node\.[^"\\]*"/g)?.some((one) => isNewer(JSON.parse(one)));
  return gainsSome ? [stripped(text), stripped(old)] : [value, released];
}

describe.each(KINDS)('$file', ({ file, restarting, deployed, ownLimits, admitted, ...kind }) => {
  test('the first releases have fixtures', () => {
    expect(stored(file).map(({ release }) => release)).toEqual(expect.arrayContaining(['1.0.0', '1.1.0']));
  });

  describe.each(stored<StoredPlacement[]>(file))('of release $release', ({ release, content }) => {
    const asReleased = (value: any) => (release.startsWith('1.') ? withoutShadowComments(value) : value);

    describe.each(content)('$name', ({ name, options, images, input, placed }) => {
      const sources = [sourceOf(sdk, { ...images, ...NEW_IMAGES })];

      async function place(value: any, more: object = {}) {
        const result = await kind.place(frozen(value), { ...options, sources, ...more });
        expect(codes(result)).not.toContain('RECORD_UNREADABLE');
        return result.text ?? result.spec;
      }

      function expectUndisturbed(update: any) {
        // It admitted builds that containerd pulls none of its entries on, so it rolls once. The changelog says so.
        if (name === 'Windows under Hyper-V') return expect(admitted!(update)).toEqual(admitted!(placed));
        const [now, then] = withoutNewerConstraints(restarting(update), restarting(placed));
        expect(now).toEqual(then);
      }

      test('restarts nothing when it is placed again, also in an outage', async () => {
        // Only `previous` can show that a workload with no record was placed before.
        const mayLackRecord = options.fleet || !JSON.stringify(placed).includes('image-placement');
        for (const live of deployed ? [placed, deployed(placed)] : [placed]) {
          expectUndisturbed(await place(live));
          const inOutage = await place(live, { ...OUTAGE, previous: mayLackRecord ? live : undefined });
          expect(restarting(inOutage)).toEqual(restarting(placed));
        }
      });

      test('restarts nothing as the `previous` of its input, also in an outage', async () => {
        const previous = deployed?.(placed) ?? placed;
        expectUndisturbed(asReleased(await place(input, { previous })));
        const inOutage = await place(input, { previous, ...OUTAGE });
        expect(asReleased(restarting(inOutage))).toEqual(restarting(placed));
      });

      test('gives back what the user wrote, for an image that runs anywhere', async () => {
        const update = await place(withNewImage(placed), RUNS_ANYWHERE);
        if (ownLimits?.[name]) expect(admitted!(update)).toEqual(ownLimits[name]);
        else expect(contentOf(update)).toEqual(contentOf(withNewImage(input)));
      });

      test('leaves no trace in the placement of an image with other platforms', async () => {
        const [update, afresh] = [await place(withNewImage(placed)), await place(withNewImage(input))];
        expect(JSON.stringify(update)).toContain('registry.example/next');
        expect(contentOf(update)).toEqual(contentOf(afresh));
      });
    });
  });
});
