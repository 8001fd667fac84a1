import { deepStrictEqual } from 'node:assert';
import * as sdk from '../../../dist/index.js';
import { growthRow } from '../report.js';
import { deployment, service } from '../specs.js';
import { buildImage, referenceOf, sha256, times } from '../workload.js';

const BATCH = 5000;
const BATCHES = 10;
const IMAGES_A_NODE = 50;
const IMAGES_IN_CLUSTER = 1000;

// Image 0 is for amd64 and arm64, so one node in four does not fit. One in a hundred holds it, last in its list.
const CPUS = [
  ['amd64', 'x86_64'],
  ['arm64', 'aarch64'],
  ['amd64', 'x86_64'],
  ['s390x', 's390x'],
];
const fits = (node) => node % 4 !== 3;
const holds = (node) => node % 100 === 50;
const nameOf = (node) => `node-${String(node).padStart(5, '0')}`;

function imagesOn(node, catalog) {
  const others = times(IMAGES_A_NODE, (at) => catalog[1 + ((node * 7 + at * 13) % (catalog.length - 1))]);
  return holds(node) ? [...others.slice(1), catalog[0]] : others;
}

const SCHEDULERS = {
  checkKubernetesNodes: {
    place: (image) => sdk.placeWorkload(deployment(image), { pin: true }),
    list: (numbers, catalog) => ({
      nodes: numbers.map((node) => ({
        metadata: {
          name: nameOf(node),
          labels: { 'kubernetes.io/os': 'linux', 'kubernetes.io/arch': CPUS[node % 4][0], pool: 'general' },
        },
        spec: {},
        status: {
          conditions: [{ type: 'Ready', status: 'True' }],
          nodeInfo: { operatingSystem: 'linux', architecture: CPUS[node % 4][0] },
          images: imagesOn(node, catalog).map(({ tag, pin, size }) => ({ names: [pin, tag], sizeBytes: size })),
        },
      })),
    }),
  },
  checkSwarmNodes: {
    place: (image) => sdk.placeService(service(image)),
    list: (numbers, catalog) => ({
      nodes: numbers.map((node) => ({
        ID: `id-${node}`,
        Spec: { Role: 'worker', Availability: 'active', Labels: { pool: 'general' } },
        Description: { Hostname: nameOf(node), Platform: { OS: 'linux', Architecture: CPUS[node % 4][1] } },
        Status: { State: 'ready', Addr: '192.0.2.1' },
      })),
      images: Object.fromEntries(
        numbers.map((node) => [
          `id-${node}`,
          imagesOn(node, catalog).map(({ tag, pin, size }) => ({ RepoTags: [tag], RepoDigests: [pin], Size: size })),
        ]),
      ),
    }),
  },
};

export function trials({ hosts }) {
  return Object.keys(SCHEDULERS).flatMap((call) =>
    [1, BATCHES].map((batches) => ({
      maxRounds: batches > 1 ? 2 : undefined,
      args: { call, batches, host: hosts.http2 },
    })),
  );
}

export async function measure({ call, batches, host }) {
  const { place, list } = SCHEDULERS[call];
  const placed = await place(referenceOf(host, 0));
  const catalog = times(IMAGES_IN_CLUSTER, (at) => {
    const tag = referenceOf(host, at);
    const digest = at === 0 ? buildImage(0).top.descriptor.digest : sha256(tag);
    return { tag, pin: tag.replace(/:\w+$/, `@${digest}`), size: 200_000_000 };
  });

  // In batches, as a paged API gives them: 50,000 nodes come near the limit of one string.
  const pages = times(batches, (batch) => {
    const text = Buffer.from(
      JSON.stringify(
        list(
          times(BATCH, (at) => batch * BATCH + at),
          catalog,
        ),
      ),
    ).toString();
    return JSON.parse(text);
  });
  const nodes = pages.flatMap((page) => page.nodes);
  const options = pages[0].images && { images: Object.assign({}, ...pages.map((page) => page.images)) };

  globalThis.gc();
  const start = performance.now();
  const { eligible, rejected } = sdk[call](placed, nodes, options);
  const elapsed = performance.now() - start;

  const all = times(nodes.length, (node) => node);
  const ranked = [...all.filter(holds), ...all.filter((node) => fits(node) && !holds(node))];
  deepStrictEqual(
    eligible.map(({ name }) => name),
    ranked.map(nameOf),
  );
  deepStrictEqual(rejected.length, nodes.length / 4);
  return { ms: elapsed };
}

export function rows(trials) {
  return Object.keys(SCHEDULERS).map((call) =>
    growthRow(
      `\`${call}\`, 5,000 and 50,000 nodes of 50 images`,
      trials.filter(({ args }) => args.call === call),
    ),
  );
}
