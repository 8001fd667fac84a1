import { startTestRegistry, type TestRegistry } from 'image-placement/testing';
import { afterAll, beforeAll } from 'vitest';
import { parse, parseAllDocuments } from 'yaml';

export const IMAGES = {
  'amd:1': 'linux/amd64',
  'arm:1': ['linux/arm64'],
  'both:1': ['linux/amd64', 'linux/arm64'],
  'win:1': ['windows(10.0.17763.1)/amd64'],
  'mixed:1': ['linux/amd64', 'windows(10.0.20348.1)/amd64'],
};

export const ON_AMD64 = ['node.platform.os==linux', 'node.platform.arch==x86_64'];
export const ON_ARM64 = ['node.platform.os==linux', 'node.platform.arch==aarch64'];
export const RECORD = 'image-placement.record';

/** A registry for the tests of one file. `at` puts its host in place of each `REG`. */
export function useRegistry() {
  const fixture = {
    registry: undefined as unknown as TestRegistry,
    at: (text: string) => text.replaceAll('REG', fixture.registry.host),
  };
  beforeAll(async () => void (fixture.registry = await startTestRegistry({ images: IMAGES })));
  afterAll(() => fixture.registry.close());
  return fixture;
}

export const read = (text: string) => parse(text, { merge: true, maxAliasCount: -1, uniqueKeys: false });
export const readAll = (text: string) => parseAllDocuments(text, { merge: true }).map((document) => document.toJS());

/** The lines of `before` that `after` does not have, byte for byte and in order. */
export function lostLines(before: string, after: string): string[] {
  const lines = after.split(/(?<=\n)/);
  let next = 0;
  return before.split(/(?<=\n)/).filter((line) => {
    const found = lines.indexOf(line, next);
    if (found >= 0) next = found + 1;
    return found < 0;
  });
}

export function deployment(name: string, image: string, podFields = ''): string {
  return `apiVersion: apps/v1
kind: Deployment
metadata:
  name: ${name}
spec:
  template:
    spec:
      containers:
      - name: main
        image: ${image}
${podFields}`;
}

export function termsOf(podSpec: any): any[] {
  return podSpec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms;
}

/** What each term of a pod requires of one node label. */
export function required(podSpec: any, key: string): string[][] {
  return termsOf(podSpec).map((term) => term.matchExpressions.find((rule: any) => rule.key === key)?.values);
}

/** A Secret named `login`. */
export function pullSecret(host: string, login: { username: string; password: string }, namespace?: string): string {
  return `apiVersion: v1
kind: Secret
type: kubernetes.io/dockerconfigjson
metadata: ${JSON.stringify({ name: 'login', namespace })}
data:
  .dockerconfigjson: ${btoa(JSON.stringify({ auths: { [host]: login } }))}
`;
}
