import * as v from 'valibot';
import { PlacementError } from '../errors.js';
import { type Fields, isFields, textIn } from '../util/data.js';
import { parseJson, printable } from '../util/text.js';
import { type Content, type ContentStore, type Descriptor, manifestPayload } from './content.js';
import { normalizePlatform, type Platform } from './platform.js';
import { isDigest } from './reference.js';

export const OCI_INDEX = 'application/vnd.oci.image.index.v1+json';
export const OCI_MANIFEST = 'application/vnd.oci.image.manifest.v1+json';
export const OCI_CONFIG = 'application/vnd.oci.image.config.v1+json';
const DOCKER_LIST = 'application/vnd.docker.distribution.manifest.list.v2+json';
const DOCKER_MANIFEST = 'application/vnd.docker.distribution.manifest.v2+json';
export const DOCKER_CONFIG = 'application/vnd.docker.container.image.v1+json';
export const DOCKER_PLUGIN_CONFIG = 'application/vnd.docker.plugin.v1+json';
// https://tag-runtime.cncf.io/wgs/wasm/deliverables/wasm-oci-artifact/
const WASM_CONFIG = 'application/vnd.wasm.config.v0+json';
const SCHEMA_1 = 'application/vnd.docker.distribution.manifest.v1+json';
const SCHEMA_1_SIGNED = 'application/vnd.docker.distribution.manifest.v1+prettyjws';

const KINDS = new Map<string, 'index' | 'manifest'>([
  [OCI_INDEX, 'index'],
  [DOCKER_LIST, 'index'],
  [OCI_MANIFEST, 'manifest'],
  [DOCKER_MANIFEST, 'manifest'],
  [SCHEMA_1_SIGNED, 'manifest'],
  [SCHEMA_1, 'manifest'],
]);

export const MANIFEST_TYPES: readonly string[] = [...KINDS.keys()];

export function manifestKind(mediaType: string | undefined): 'index' | 'manifest' | undefined {
  return KINDS.get(mediaType ?? '');
}

/** Docker 1.10 pushed its configs as `application/octet-stream`. */
export function isImageConfigType(mediaType: string): boolean {
  return [OCI_CONFIG, DOCKER_CONFIG, DOCKER_PLUGIN_CONFIG, WASM_CONFIG, 'application/octet-stream'].includes(mediaType);
}

// Go writes an empty field as null.
const optional = <T extends v.GenericSchema>(schema: T): v.NullishSchema<T, () => undefined> =>
  v.nullish(schema, () => undefined);

// These end up in constraints and labels, so they must be plain words.
const word = optional(v.pipe(v.string(), v.regex(/^[\w.-]{0,63}$/)));

const platformSchema = v.object({
  os: word,
  architecture: word,
  variant: word,
  'os.version': optional(v.pipe(v.string(), v.maxLength(256))),
  'os.features': optional(v.array(v.pipe(v.string(), v.maxLength(256)))),
});

const descriptorSchema = v.object({
  digest: v.custom<string>(isDigest),
  mediaType: optional(v.string()),
  size: optional(v.number()),
  data: v.fallback(optional(v.string()), undefined),
  artifactType: optional(v.string()),
  annotations: optional(v.record(v.string(), v.unknown())),
  platform: optional(platformSchema),
});

const indexSchema = v.object({
  artifactType: optional(v.string()),
  manifests: optional(v.array(v.unknown())),
});

const imageSchema = v.object({
  artifactType: optional(v.string()),
  config: descriptorSchema,
  layers: optional(v.array(v.object({ mediaType: optional(v.string()) }))),
});

const schema1Schema = v.object({
  architecture: word,
  history: optional(v.array(v.object({ v1Compatibility: v.string() }))),
});

export type IndexEntry = v.InferOutput<typeof descriptorSchema>;

export type Manifest = { mediaType: string } &
  /** `badFields` names the invalid field of each entry that was left out, such as `manifests.1.digest`. */
  (
    | { kind: 'index'; entries: IndexEntry[]; badFields: string[] }
    | { kind: 'image'; config: Descriptor; hasImageLayers: boolean }
    | { kind: 'schema1'; platform: Platform; config: unknown }
    | { kind: 'artifact'; artifactType: string }
  );

const IMAGE_LAYER = /^application\/vnd\.(?:oci\.image\.layer|docker\.image\.rootfs)\./;
// Signatures and attestations may carry an ordinary image config, but have layers of their own types.
const ATTACHMENT_LAYER = /^application\/vnd\.(?:dev\.cosign|dev\.sigstore|dsse|in-toto|cncf\.notary)/;

/**
 * Parses a manifest or index. The result has the document's real media type, even if it was served with a generic one.
 */
export function parseManifest(content: Pick<Content, 'mediaType' | 'bytes'>, image: string): Manifest {
  const payload = manifestPayload(content.bytes);
  const document = parseJson(payload);
  if (!isFields(document)) throw notJson('manifest', payload, image);

  const declared = typeof document.mediaType === 'string' ? document.mediaType : undefined;
  const isIndex = 'manifests' in document;
  // A document that reads as both lets two clients see different images under one digest (CVE-2021-41190).
  if (isIndex && (document.config ?? document.layers)) {
    throw invalidContent('manifest', 'is both an index and an image', image);
  }
  for (const type of [declared, content.mediaType]) {
    if (manifestKind(type) === (isIndex ? 'manifest' : 'index')) {
      throw invalidContent('manifest', `does not have the shape of its type, ${type ?? ''}`, image);
    }
  }
  const known = [declared, content.mediaType].find(manifestKind);

  if (isIndex) {
    const { manifests = [], artifactType } = check(indexSchema, document, 'manifest', image);
    const mediaType = known ?? OCI_INDEX;
    return artifactType && !isImageConfigType(artifactType)
      ? { kind: 'artifact', mediaType, artifactType }
      : { kind: 'index', mediaType, ...readEntries(manifests) };
  }
  if (document.schemaVersion === 1) {
    const mediaType = payload === content.bytes ? SCHEMA_1 : SCHEMA_1_SIGNED;
    return { kind: 'schema1', mediaType, ...readSchema1(document, image) };
  }
  if (!document.config && typeof document.artifactType === 'string') {
    return { kind: 'artifact', mediaType: declared ?? content.mediaType, artifactType: document.artifactType };
  }
  const { config, layers = [], artifactType } = check(imageSchema, document, 'manifest', image);
  const mediaType = known ?? OCI_MANIFEST;
  const hasImageLayers = layers.length > 0 && layers.every((layer) => IMAGE_LAYER.test(layer.mediaType ?? ''));
  // Some registries replaced a config's media type with a guess, such as text/html: moby/moby#30083.
  const isGuessed =
    hasImageLayers && /^(?:text\/(?:html|plain)|application\/json)\s*(?:;|$)/.test(config.mediaType ?? '');
  const foreignType =
    [artifactType, isGuessed ? undefined : config.mediaType].find((type) => type && !isImageConfigType(type)) ??
    (layers.every((layer) => ATTACHMENT_LAYER.test(layer.mediaType ?? '')) ? layers[0]?.mediaType : undefined);
  return foreignType && config.mediaType !== WASM_CONFIG
    ? { kind: 'artifact', mediaType, artifactType: foreignType }
    : { kind: 'image', mediaType, config, hasImageLayers };
}

/**
 * Skips invalid entries, so that the image keeps its other platforms. Only those that may be manifests are reported.
 */
function readEntries(items: readonly unknown[]): { entries: IndexEntry[]; badFields: string[] } {
  const entries: IndexEntry[] = [];
  const badFields: string[] = [];
  items.forEach((item, at) => {
    const result = v.safeParse(descriptorSchema, item, { abortEarly: true });
    const type = textIn(item, ['mediaType']);
    if (result.success) entries.push(result.output);
    else if (!type || manifestKind(type))
      badFields.push(printable(['manifests', at, v.getDotPath(result.issues[0]) ?? []].flat().join('.')));
  });
  return { entries, badFields };
}

/** Such a manifest has its config inside it. */
function readSchema1(document: unknown, image: string): { platform: Platform; config: unknown } {
  const { architecture, history } = check(schema1Schema, document, 'manifest', image);
  const config = parseJson(history?.[0]?.v1Compatibility ?? '') ?? {};
  const top = check(platformSchema, config, 'manifest', image);
  // The format is older than Windows containers, and the first images name no OS.
  const platform = readPlatform({ ...top, os: top.os ?? 'linux', architecture: top.architecture ?? architecture });
  if (!platform) throw invalidContent('manifest', 'names no architecture', image);
  return { platform, config };
}

/** The parsed config of the image manifest that has this digest. */
export async function configDocument(store: ContentStore, digest: string, image: string): Promise<Fields> {
  const manifest = parseManifest(await store.fetch('manifest', { digest }), image);
  if (manifest.kind === 'index' || manifest.kind === 'artifact')
    throw invalidContent('manifest', `has an entry, ${digest}, that is no image`, image);
  const config =
    manifest.kind === 'image' ? parseJson((await store.fetch('config', manifest.config)).bytes) : manifest.config;
  if (!isFields(config)) throw invalidContent('config', 'is not a JSON object in UTF-8', image);
  return config;
}

/** The platform in an image's config, or `undefined` if the config is not that of a runnable image. */
export function configPlatform(bytes: Uint8Array, hasImageLayers: boolean, image: string): Platform | undefined {
  const document = parseJson(bytes);
  if (!isFields(document)) throw notJson('config', bytes, image);
  const fields = check(platformSchema, document, 'config', image);
  if (!fields.os !== !fields.architecture) {
    throw invalidContent('config', `names no ${fields.os ? 'architecture' : 'OS'}`, image);
  }
  // `crane append` with no base makes a runnable image with no platform. A fallback can cover this error code.
  if (!fields.os && hasImageLayers && document.rootfs) throw invalidContent('config', 'names no platform', image);
  return isPlaceholder(fields) ? undefined : readPlatform(fields);
}

type PlatformFields = v.InferOutput<typeof platformSchema>;

/** BuildKit gives attestations the platform unknown/unknown, so that no runtime picks them. */
export function isPlaceholder(fields: PlatformFields | undefined): boolean {
  return fields?.os?.toLowerCase() === 'unknown' || fields?.architecture?.toLowerCase() === 'unknown';
}

export function readPlatform(fields: PlatformFields | undefined): Platform | undefined {
  if (!fields?.os || !fields.architecture) return undefined;
  return normalizePlatform({
    os: fields.os,
    architecture: fields.architecture,
    variant: fields.variant,
    osVersion: fields['os.version'],
    osFeatures: fields['os.features'],
  });
}

function check<T extends v.GenericSchema>(schema: T, document: unknown, what: string, image: string): v.InferOutput<T> {
  const result = v.safeParse(schema, document, { abortEarly: true });
  if (result.success) return result.output;
  throw invalidContent(what, `has no valid "${printable(v.getDotPath(result.issues[0]) ?? 'content')}"`, image);
}

function notJson(what: string, bytes: Uint8Array, image: string): PlacementError {
  const isPage = /^\s*</.test(Buffer.from(bytes.subarray(0, 64)).toString());
  return invalidContent(what, isPage ? 'is a web page, perhaps from a proxy' : 'is not a JSON object in UTF-8', image);
}

export function invalidContent(what: string, problem: string, image: string): PlacementError {
  return new PlacementError(
    'INVALID_MANIFEST',
    `The ${what} of ${image} ${problem}. Check where it comes from, or give its platforms in \`overrides\`.`,
    { image },
  );
}
