import { deepStrictEqual } from 'node:assert';
import * as sdk from '../../../dist/index.js';
import { growthRow } from '../report.js';
import { deployment, service, storedDeployment, storedNode, storedService } from '../specs.js';
import { sha256, times } from '../workload.js';

const NODES = 5000;
const WORKLOADS = 5000;
const IMAGES = 1000;
const POOLS = 20;
const BATCHES = 10;

// One node in three is arm64. One image in four lacks it, and one workload in fifty asks for one node by name.
const isArm = (node) => node % 3 === 0;
const lacksArm = (workload) => workload % 4 === 0;
const namesNode = (workload) => workload % 50 === 49;
const nameOf = (node) => `node-${node}`;
const poolOf = (number) => `pool-${number % POOLS}`;
const imageOf = (workload) => `registry.example/team/app-${workload % IMAGES}:1`;

const SCHEDULERS = {
  Kubernetes: {
    node(at) {
      const [operatingSystem, architecture] = ['linux', isArm(at) ? 'arm64' : 'amd64'];
      const labels = {
        'kubernetes.io/os': operatingSystem,
        'kubernetes.io/arch': architecture,
        'kubernetes.io/hostname': nameOf(at),
        pool: poolOf(at),
      };
      const images = times(50, (held) => imageOf(at * 7 + held * 13)).map((tag) => ({
        names: [tag.replace(/:1$/, `@${sha256(tag)}`), tag],
        sizeBytes: 200_000_000,
      }));
      return storedNode(nameOf(at), labels, { operatingSystem, architecture }, images);
    },
    workload(at) {
      const object = deployment(imageOf(at));
      const { spec } = object.spec.template;
      const [term] = spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms;
      term.matchExpressions[0].values = [poolOf(at)];
      if (namesNode(at)) spec.nodeSelector = { 'kubernetes.io/hostname': nameOf(at % NODES) };
      return storedDeployment(object, at);
    },
  },
  Swarm: {
    node: (at) => ({
      ID: `id-${at}`,
      Version: { Index: at },
      Spec: { Role: 'worker', Availability: 'active', Labels: { pool: poolOf(at) } },
      Description: {
        Hostname: nameOf(at),
        Platform: { OS: 'linux', Architecture: isArm(at) ? 'aarch64' : 'x86_64' },
        Resources: { NanoCPUs: 2e9, MemoryBytes: 8e9 },
        Engine: {
          EngineVersion: '28.2.2',
          Plugins: times(16, (plugin) => ({ Type: 'Log', Name: `driver-${plugin}` })),
        },
        TLSInfo: {
          TrustRoot: 'A'.repeat(560),
          CertIssuerSubject: 'A'.repeat(28),
          CertIssuerPublicKey: 'A'.repeat(124),
        },
      },
      Status: { State: 'ready', Addr: '192.0.2.1' },
    }),
    workload(at) {
      const Spec = { ...service(imageOf(at)), Name: `app-${at}` };
      const named = namesNode(at) ? [`node.hostname==${nameOf(at % NODES)}`] : [];
      Spec.TaskTemplate.Placement.Constraints = [`node.labels.pool==${poolOf(at)}`, ...named];
      return storedService(Spec, at);
    },
  },
};

/** Answers at once, and notes when it was first asked. */
function instantSource() {
  const answers = new Map(
    times(IMAGES, (at) => {
      const platforms = ['linux/amd64', ...(lacksArm(at) ? [] : ['linux/arm64'])].map(sdk.parsePlatform);
      const manifests = platforms.map((platform) => ({ platform }));
      const fields = { kind: 'index', freshness: 'live', source: 'table', verified: 'present', warnings: [] };
      return [imageOf(at), { reference: imageOf(at), platforms, manifests, ...fields }];
    }),
  );
  const source = {
    name: 'table',
    async resolve(image) {
      source.firstAsked ??= performance.now();
      return answers.get(image);
    },
  };
  return source;
}

export function trials() {
  return Object.keys(SCHEDULERS).flatMap((scheduler) =>
    [1, BATCHES].map((batches) => ({ maxRounds: batches > 1 ? 2 : undefined, args: { scheduler, batches } })),
  );
}

export async function measure({ scheduler, batches }) {
  const { node, workload } = SCHEDULERS[scheduler];
  const count = WORKLOADS * batches;
  const text = Buffer.from(JSON.stringify([...times(NODES, node), ...times(count, workload)])).toString();

  async function once() {
    const source = instantSource();
    let lastAnswered;
    const onProgress = () => (lastAnswered = performance.now());
    globalThis.gc();
    const input = JSON.parse(text);
    globalThis.gc();
    const start = performance.now();
    const { items } = await sdk.audit(input, { sources: [source], onProgress, target: 'linux/arm64' });
    return { items, elapsed: performance.now() - start - (lastAnswered - source.firstAsked) };
  }
  // The first call also pays for compiling the code.
  await once();
  const { items, elapsed } = await once();

  const armNodes = times(POOLS, (pool) =>
    times(NODES, (at) => at)
      .filter((at) => at % POOLS === pool && isArm(at))
      .map(nameOf),
  );
  deepStrictEqual(items.length, count);
  for (const [at, { wrongNodes, fix }] of items.entries()) {
    deepStrictEqual([wrongNodes, fix !== undefined], [lacksArm(at) ? armNodes[at % POOLS] : [], lacksArm(at)]);
  }
  return { ms: elapsed };
}

export function rows(trials) {
  return Object.keys(SCHEDULERS).map((scheduler) =>
    growthRow(
      `\`audit\`, ${scheduler}, 5,000 nodes, 5,000 and 50,000 workloads`,
      trials.filter(({ args }) => args.scheduler === scheduler),
    ),
  );
}
