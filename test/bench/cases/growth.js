import { deepStrictEqual, strictEqual } from 'node:assert';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { archiveSource, placeFile, PlacementError } from '../../../dist/index.js';
import { growthRow } from '../report.js';
import { deployment } from '../specs.js';
import { buildImage, platformText, sha256, times } from '../workload.js';

const IMAGE = 'registry.example/app:1';
const DOWN = { name: 'down', resolve: () => Promise.reject(new PlacementError('UNREACHABLE', 'It is down.')) };

// An archive's image counts only if its layers are there.
const LAYER = { digest: sha256(''), size: 0 };

function writeLayout(path, count) {
  const images = times(count, (at) => buildImage(at, LAYER));
  mkdirSync(join(path, 'blobs/sha256'), { recursive: true });
  writeFileSync(join(path, 'blobs', LAYER.digest.replace(':', '/')), '');
  for (const { top, children } of images) {
    for (const { descriptor, bytes } of [top, ...children.flatMap(({ manifest, config }) => [manifest, config])])
      writeFileSync(join(path, 'blobs', descriptor.digest.replace(':', '/')), bytes);
  }
  const manifests = images.map(({ top }) => top.descriptor);
  writeFileSync(join(path, 'index.json'), JSON.stringify({ schemaVersion: 2, manifests }));
  return path;
}

export function trials({ folder }) {
  return [
    ...[20, 200].map((count) => ({ args: { count, layout: writeLayout(join(folder, `layout-${count}`), count) } })),
    ...[1000, 10_000].map((count) => ({ maxRounds: 3, args: { count } })),
  ];
}

async function findByIds(layout, count) {
  const children = times(count, (at) => buildImage(at, LAYER).children[0]);
  const source = archiveSource(layout);
  const start = performance.now();
  for (const { config, platform } of children) {
    const { platforms } = await source.resolve(config.descriptor.digest);
    deepStrictEqual(platforms.map(platformText), [platformText(platform)]);
  }
  return { ms: performance.now() - start };
}

/** The only source is down, so each workload is placed only if its own counterpart in `previous` is found. */
async function keepPrevious(count) {
  const items = times(count, (at) => ({ ...deployment(IMAGE), metadata: { name: 'web', namespace: `team-${at}` } }));
  const list = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
  const options = { sources: [DOWN], overrides: { [IMAGE]: ['linux/arm64'] } };
  const previous = (await placeFile(list, options)).text;
  const start = performance.now();
  const { text } = await placeFile(list, { sources: [DOWN], fallback: 'unconstrained', previous });
  const elapsed = performance.now() - start;
  strictEqual(JSON.parse(text).items.filter((item) => JSON.stringify(item).includes('"arm64"')).length, count);
  return { ms: elapsed };
}

export function measure({ layout, count }) {
  return layout ? findByIds(layout, count) : keepPrevious(count);
}

export function rows([fewIds, manyIds, fewNamespaces, manyNamespaces]) {
  return [
    growthRow('20 and 200 archive look-ups by image id', [fewIds, manyIds]),
    growthRow('`previous` with one name in 1,000 and 10,000 namespaces', [fewNamespaces, manyNamespaces]),
  ];
}
