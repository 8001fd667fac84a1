import { checkKubernetesNodes, checkSwarmNodes } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, answer, digestOf } from '../support/answers.js';
import * as kubernetes from '../support/kubernetes.js';
import * as swarm from '../support/swarm.js';

const [digest, older] = [digestOf('now'), digestOf('before')];
const image = answer(AMD, { digest });

// The nodes are named against the order in which they must be ranked.
const HELD: Record<string, string[]> = {
  'f-digest': [`docker.io/library/app@${digest}`],
  'e-elsewhere': [`mirror.example/app@${digest}`],
  'd-tag': ['app:1'],
  'a-moved-tag': ['docker.io/library/app:1', `docker.io/library/app@${older}`],
  'b-other': ['team/app:1', 'app:10'],
  'c-nothing': [],
};
const ranking = ({ eligible }: any) => eligible.map(({ name }: any) => name);
const holding = (name: string, images: unknown) => ({
  ...kubernetes.kubeNode(name, 'linux', 'amd64'),
  status: { images },
});

describe.each([false, true, 'digest-only'])('with pin: %s', (pin) => {
  test('Swarm nodes rank by digest, then the digest elsewhere, then the tag, then name', () => {
    const nodes = Object.keys(HELD)
      .map((name) => swarm.swarmNode(name, 'linux', 'x86_64'))
      .reverse();
    const lists = Object.entries(HELD).map(([name, names]) => {
      const tags = names.filter((text) => !text.includes('@'));
      const entry = {
        RepoTags: tags.length > 0 ? tags : null,
        RepoDigests: names.filter((text) => text.includes('@')),
        Size: 9,
      };
      return [name, [entry]] as const;
    });
    const placed = swarm.place(swarm.service(), image, { pin });
    for (const images of [Object.fromEntries(lists), new Map(lists.map(([name, list]) => [`id-${name}`, list]))]) {
      expect(ranking(checkSwarmNodes(placed, nodes, { images }))).toEqual(Object.keys(HELD));
    }
  });

  test('and so do Kubernetes nodes', () => {
    const nodes = Object.entries(HELD)
      .map(([name, names]) => holding(name, [null, { names, sizeBytes: 9 }]))
      .reverse();
    const report = checkKubernetesNodes(kubernetes.place(kubernetes.deployment(), { 'app:1': image }, { pin }), nodes);
    expect(ranking(report)).toEqual(Object.keys(HELD));
    expect(report.eligible[0].score).toBe(1);
  });
});

test("a pod's images weigh by their size", () => {
  const nodes = [
    holding('a', [{ names: ['small:1'], sizeBytes: 10 }]),
    holding('b', [{ names: ['big:1'], sizeBytes: 90 }]),
  ];
  const { eligible } = checkKubernetesNodes({ spec: kubernetes.deployment(['small:1', 'big:1']) }, nodes);
  expect(eligible.map(({ name }) => name)).toEqual(['b', 'a']);
  expect(eligible[0].score / eligible[1].score).toBeCloseTo(9);
});
