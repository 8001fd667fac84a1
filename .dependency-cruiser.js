// The layers of src, as docs/architecture.md describes them. Imports of types and calls of import() count too.

/** What each folder may import. It may also import whatever those may, and the single files at the top of src. */
const LAYERS = {
  cli: ['webhook', 'api'],
  webhook: ['api'],
  api: ['files', 'audit', 'registry', 'offline'],
  audit: ['schedulers'],
  files: ['schedulers', 'yaml'],
  schedulers: ['nodes'],
  nodes: ['placement'],
  placement: ['image'],
  registry: ['verify', 'config', 'credentials', 'http'],
  offline: ['verify', 'config', 'http'],
  verify: ['image', 'tar'],
  credentials: ['config'],
  config: ['reference'],
  testing: ['image', 'tar'],
  image: ['reference', 'platform'],
  platform: [],
  reference: [],
  http: [],
  tar: [],
  yaml: [],
};
export const PURE_LAYERS = [
  'files',
  'audit',
  'schedulers',
  'nodes',
  'placement',
  'image',
  'platform',
  'reference',
  'yaml',
];

const LEAF = '^src/(?!index\\.ts)[^/]+$';
const IO_LEAF = '^src/(atomic-write|read-file)\\.ts$';
const folders = (names) => `^src/(${names.join('|')})/`;
const reachable = (layer) => [layer, ...LAYERS[layer].flatMap(reachable)];

const rule = (name, from, to) => ({ name, severity: 'error', from, to });

export default {
  forbidden: [
    rule('no-circle', {}, { circular: true }),
    rule('no-unknown-module', {}, { couldNotResolve: true }),
    rule('no-folder-without-a-layer', { pathNot: [folders(Object.keys(LAYERS)), '^src/[^/]+$'] }, {}),
    ...Object.keys(LAYERS).map((layer) =>
      rule(`layer-${layer}`, { path: folders([layer]) }, { path: '^src/', pathNot: [folders(reachable(layer)), LEAF] }),
    ),
    rule('leaves-import-only-leaves', { path: LEAF }, { path: '^src/', pathNot: LEAF }),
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
    rule('no-io-file', { path: folders(PURE_LAYERS) }, { path: [IO_LEAF, 'node_modules/undici/'] }),
    rule('http-reads-no-file', { path: '^src/http/' }, { path: [IO_LEAF, '^fs(/|$)'] }),
  ],
  options: {
    tsPreCompilationDeps: true,
    doNotFollow: { path: 'node_modules' },
    enhancedResolveOptions: { exportsFields: ['exports'], conditionNames: ['import', 'node', 'default'] },
  },
};
