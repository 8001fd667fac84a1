// The images of the benchmark, and the right answer for each. The server and the checks both derive them from a number.
import { deepStrictEqual } from 'node:assert';
import { createHash } from 'node:crypto';

export const IMAGES = 200;
export const DELAY_MS = 30;
/** An index of five platforms, for which the token service wants a login. */
export const PRIVATE = { number: 3, repository: 'private/app', tag: 'v1', auth: btoa('reader:benchmark') };

/** Registries that refuse requests with no Retry-After: past a rate, or with no rate given, one in ten at random. */
export const LIMITS = [
  { perSecond: 2, burst: 2, status: 429, images: 30 },
  { perSecond: 5, burst: 5, status: 429, images: 60 },
  { perSecond: 50, burst: 50, status: 429, images: 300 },
  { perSecond: 50, burst: 1, status: 503, images: 300 },
  { status: 429, images: 300 },
  { status: 503, images: 300 },
];

const OCI = {
  index: 'application/vnd.oci.image.index.v1+json',
  manifest: 'application/vnd.oci.image.manifest.v1+json',
  config: 'application/vnd.oci.image.config.v1+json',
  layer: 'application/vnd.oci.image.layer.v1.tar+gzip',
};
const DOCKER = {
  index: 'application/vnd.docker.distribution.manifest.list.v2+json',
  manifest: 'application/vnd.docker.distribution.manifest.v2+json',
  config: 'application/vnd.docker.container.image.v1+json',
  layer: 'application/vnd.docker.image.rootfs.diff.tar.gzip',
};
export const ACCEPT = [OCI.index, OCI.manifest, DOCKER.index, DOCKER.manifest].join(', ');

const PLATFORMS = ['linux/amd64', 'linux/arm64', 'linux/arm/v7', 'linux/ppc64le', 'linux/s390x'];

export const sha256 = (bytes) => `sha256:${createHash('sha256').update(bytes).digest('hex')}`;
export const times = (count, make) => Array.from({ length: count }, (_, at) => make(at));

/** Two tags a repository: side by side, or half of the batch apart. A client that logs in twice suffers from the first. */
export const ORDERS = ['side by side', 'spread out'];

export function nameOf(number, order = ORDERS[0]) {
  return order === ORDERS[0]
    ? { repository: `team/app-${Math.floor(number / 2)}`, tag: `v${number % 2}` }
    : { repository: `team/spread-${number % (IMAGES / 2)}`, tag: `v${Math.floor(number / (IMAGES / 2))}` };
}

export function referenceOf(host, number) {
  const { repository, tag } = nameOf(number);
  return `${host}/${repository}:${tag}`;
}

function stored(mediaType, document) {
  const bytes = Buffer.from(JSON.stringify(document));
  return { bytes, descriptor: { mediaType, digest: sha256(bytes), size: bytes.length } };
}

function singleImage(types, text, title, layer) {
  const [os, architecture, variant] = text.split('/');
  const platform = { architecture, os, variant };
  const layers = layer
    ? [{ mediaType: types.layer, ...layer }]
    : times(5, (at) => ({ mediaType: types.layer, digest: sha256(`${title} ${text} ${at}`), size: 5_000_000 }));
  const config = stored(types.config, {
    ...platform,
    config: { Env: ['PATH=/usr/local/bin:/usr/bin:/bin'], Cmd: ['/app'], Labels: { title } },
    rootfs: { type: 'layers', diff_ids: layers.map(({ digest }) => digest) },
    history: layers.map((_, at) => ({ created: '2025-01-01T00:00:00Z', created_by: `RUN /build/step ${at}` })),
  });
  const manifest = { schemaVersion: 2, mediaType: types.manifest, config: config.descriptor, layers };
  return { platform, config, manifest: stored(types.manifest, manifest) };
}

/** Of every ten images, seven are indexes and three single manifests. Half of each have Docker's media types. */
export function buildImage(number, layer) {
  const types = Math.floor(number / 10) % 2 ? DOCKER : OCI;
  const isIndex = number % 10 < 7;
  const platforms = isIndex ? PLATFORMS.slice(0, 2 + (number % 4)) : [PLATFORMS[number % 3]];
  const children = platforms.map((platform) => singleImage(types, platform, `image ${number}`, layer));
  const manifests = children.map(({ manifest, platform }) => ({ ...manifest.descriptor, platform }));
  const top = isIndex
    ? stored(types.index, { schemaVersion: 2, mediaType: types.index, manifests })
    : children[0].manifest;
  return { top, children, platforms };
}

/** `answers[n]` is the `{ digest, platforms }` that a client gave for image `n`. */
export function checkAnswers(answers, count) {
  deepStrictEqual(answers.length, count);
  answers.forEach((answer, number) => checkAnswer(answer, number));
}

export function checkAnswer({ digest, platforms }, number, layer) {
  const expected = buildImage(number, layer);
  deepStrictEqual([digest, platforms.map(platformText)], [expected.top.descriptor.digest, expected.platforms]);
}

export function platformText({ os, architecture, variant }) {
  return [os, architecture, variant].filter(Boolean).join('/');
}
