import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { checkKubernetesNodes, parsePlatform, placeFile, placeWorkload } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { samples } from '../../support/samples.js';
import { sha256 } from '../support/images.js';
import { until } from '../support/processes.js';
import { FLEET } from './support/fleet.js';
import { useLab } from './support/lab.js';

const folder = join(samples ?? '', 'operators');

const platforms = ['linux/amd64', 'linux/arm64'].map(parsePlatform);
const source = {
  name: 'inventory',
  resolve: async (reference: string): Promise<any> => {
    const found = { reference, digest: sha256('image'), kind: 'index', platforms, manifests: [] };
    return { ...found, freshness: 'live', source: 'inventory', warnings: [] };
  },
};
const OPTIONS = { sources: [source], tolerate: true, prefer: ['arm64'], pin: true };

describe.skipIf(!samples)("with the operator's real CRD", () => {
  const lab = useLab(FLEET);

  test.each([
    ['cnpg-cluster', 1],
    ['jobset', 2],
    ['prometheus', 1],
    ['raycluster', 2],
    ['sparkapplication', 2],
    ['volcano-job', 1],
  ])('the API server takes the placed %s, and gives back all that we wrote', async (name, pods) => {
    const definition = parse(gunzipSync(readFileSync(join(folder, `${name}.crd.yaml.gz`))).toString());
    await lab.api.create(definition);
    const { text, warnings } = await placeFile(readFileSync(join(folder, `${name}.yaml`)), OPTIONS);
    expect(warnings).toEqual([]);
    const placed = parse(text);
    delete placed.metadata.namespace;
    // This sample has a field that its own CRD no longer knows.
    delete placed.spec.backup?.volumeSnapshot.groupSnapshot;
    for (const field of [
      'requiredDuringScheduling',
      'preferredDuringScheduling',
      '"tolerations":[{',
      '"image-placement/record',
    ]) {
      expect([field, JSON.stringify(placed).split(field).length - 1]).toEqual([field, pods]);
    }

    const collection = `/apis/${placed.apiVersion}/namespaces/default/${definition.spec.names.plural}`;
    await until('the kind to be served', () => lab.api.get(collection));
    const stored = await lab.api.send('POST', `${collection}?fieldValidation=Strict`, placed);
    expect(stored).toMatchObject(placed);

    const again = await placeWorkload(stored, OPTIONS);
    expect([again.changed, again.warnings]).toEqual([false, []]);
    const { eligible } = checkKubernetesNodes(again, FLEET);
    expect(eligible.map((node) => node.name)).toEqual(['amd64-a', 'amd64-b', 'arm64-a', 'arm64-b']);
  });
});
