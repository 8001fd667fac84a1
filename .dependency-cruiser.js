// The layers of src, as docs/architecture.md describes them. Imports of types and calls of import() count too.

/** What each folder may import. It may also import whatever those may. A nested folder with no row is part of its parent. */
const LAYERS = {
  cli: ['webhook'],
  webhook: ['api'],
  api: ['files', 'audit', 'cluster'],
  cluster: ['schedulers', 'sources'],
  audit: ['schedulers'],
  files: ['schedulers', 'files/yaml'],
  'files/yaml': ['util'],
  schedulers: ['nodes'],
  nodes: ['placement'],
  placement: ['image'],
  sources: ['sources/registry', 'sources/archive', 'sources/engine'],
  'sources/registry': ['sources/verify', 'sources/credentials'],
  'sources/engine': ['sources/archive'],
  'sources/archive': ['sources/verify', 'sources/config'],
  'sources/verify': ['image', 'sources/archive/tar'],
  'sources/archive/tar': ['util'],
  'sources/credentials': ['sources/config'],
  'sources/config': ['image', 'http'],
  testing: ['image', 'sources/archive/tar'],
  image: ['util'],
  http: ['util'],
  util: [],
};
export const PURE_LAYERS = ['files', 'audit', 'schedulers', 'nodes', 'placement', 'image'];

const ERRORS = '^src/errors\\.ts$';
const DISK = '^src/util/disk\\.ts$';
const folders = (names) => `^src/(${names.join('|')})/`;
const reachable = (layer) => [layer, ...LAYERS[layer].flatMap(reachable)];

/** The files of a layer, less those of the layers inside it. */
function filesOf(layer) {
  const inner = Object.keys(LAYERS).filter((other) => other.startsWith(`${layer}/`));
  return `^src/${inner.map((other) => `(?!${other}/)`).join('')}${layer}/`;
}

const rule = (name, from, to) => ({ name, severity: 'error', from, to });

export default {
  forbidden: [
    rule('no-circle', {}, { circular: true }),
    rule('no-unknown-module', {}, { couldNotResolve: true }),
    rule('no-folder-without-a-layer', { pathNot: [folders(Object.keys(LAYERS)), '^src/(index|errors)\\.ts$'] }, {}),
    ...Object.keys(LAYERS).map((layer) =>
      rule(
        `layer-${layer}`,
        { path: filesOf(layer) },
        { path: '^src/', pathNot: [...reachable(layer).map(filesOf), ERRORS] },
      ),
    ),
    rule(
      'schedulers-do-not-know-each-other',
      { path: '^src/schedulers/([^/]+)/' },
      { path: '^src/schedulers/[^/]+/', pathNot: '^src/schedulers/$1/' },
    ),
    rule(
      'the-pipeline-knows-no-scheduler',
      { path: '^src/schedulers/(?!detect\\.ts)[^/]+$' },
      { path: '^src/schedulers/[^/]+/' },
    ),
    rule(
      'main-loads-no-webhook',
      { path: '^src/index\\.ts$' },
      { path: ['^src/webhook/', 'prom-client'], reachable: true },
    ),
    rule('no-io-module', { path: folders(PURE_LAYERS) }, { dependencyTypes: ['core'], pathNot: '^(crypto|util|net)$' }),
    rule('no-io-file', { path: folders(PURE_LAYERS) }, { path: [DISK, 'node_modules/undici/'] }),
    rule('http-reads-no-file', { path: '^src/http/' }, { path: [DISK, '^fs(/|$)'] }),
  ],
  options: {
    tsPreCompilationDeps: true,
    doNotFollow: { path: 'node_modules' },
    enhancedResolveOptions: { exportsFields: ['exports'], conditionNames: ['import', 'node', 'default'] },
  },
};
