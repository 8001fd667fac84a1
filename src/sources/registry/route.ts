import { PlacementError, type Warning } from '../../errors.js';
import { type ImageReference, namesRegistry, parseReference } from '../../image/reference.js';
import { Deadline, type Signal } from '../../util/abort.js';
import type { CombinedConfig } from '../config/registry-config.js';
import type { EndpointConfig, Route } from '../config/route.js';
import type { SharedState } from './shared-state.js';

/** Where to ask for one image, by the `hosts` option and the registry configuration together. */
export interface ImageRoute {
  endpoints: readonly EndpointConfig[];
  /** Keeps apart the cached answers of different configurations. Empty if there is none and the registry is asked. */
  cacheKey: string;
  /** Why there is no endpoint, if there is none. */
  failure?: PlacementError;
}

/** The image that the nodes mean by a name. Their configuration may send a short name elsewhere than to Docker Hub. */
export async function qualifyName(
  shared: SharedState,
  image: string,
  signal: Signal | undefined,
): Promise<ImageReference> {
  const reference = parseReference(image);
  if (namesRegistry(image)) return reference;
  const config = await new Deadline(shared.settings.timeoutMs).run(tooSlow, signal, () => shared.loadConfig());
  return config.qualify(image) ?? reference;
}

/** Whether the registry configuration blocks a repository's own registry, and `hosts` has not lifted the block. */
export async function isBlocked({ config, settings }: SharedState, reference: ImageReference): Promise<boolean> {
  const route = await config?.routeTo(reference);
  const leavesNone = (endpoints: readonly EndpointConfig[]): boolean => endpoints.every(({ isMirror }) => isMirror);
  return !!route && leavesNone(route.endpoints) && leavesNone(settings.hosts.endpointsFor(reference, route.endpoints));
}

export async function findRoute(shared: SharedState, reference: ImageReference, signal: Signal): Promise<ImageRoute> {
  const { settings } = shared;
  async function read(): Promise<(Route | undefined)[]> {
    const config = await shared.loadConfig();
    const mirrors = settings.hosts.mirrorsOf(reference.registry) ?? [];
    const references = [reference, ...mirrors.map(({ host }) => ({ ...reference, registry: host }))];
    return Promise.all(references.map((each) => config.routeTo(each)));
  }
  // A configuration may be on a network drive, and daemon.json can need a DNS query.
  const routes = shared.hasConfig ? await new Deadline(settings.timeoutMs).run(tooSlow, signal, read) : [];
  const [route] = routes;
  const known = routes.flatMap((each) => each?.endpoints ?? []);
  const found = settings.hosts.endpointsFor(reference, route?.endpoints, known);
  const endpoints = settings.allowLocalHosts ? found : found.map((endpoint) => markIfNamed(endpoint, shared));
  const last = endpoints.at(-1);
  const cacheKey = (shared.config?.fingerprint ?? '') + (last?.isMirror ? ' mirrors only' : '');
  if (last) return { endpoints, cacheKey };

  const failure =
    route?.endpoints.length === 0
      ? new PlacementError(
          'DENIED',
          `${route.file} blocks it or leaves no host to ask, so the nodes cannot pull it either.`,
        )
      : new PlacementError(
          'NOT_FOUND',
          `\`hosts["${settings.hosts.mirrorsOnlyKey(reference.registry)}"].mirrorsOnly\` is set, and ${reference.registry} has no mirror. Give it one.`,
        );
  return { endpoints, cacheKey: 'nowhere', failure };
}

function markIfNamed(endpoint: EndpointConfig, { config }: SharedState): EndpointConfig {
  // Only the configuration can give a mirror. The image's own name can give any other host.
  const isNamed = endpoint.isMirror || config?.mentions(endpoint.host);
  return isNamed ? { ...endpoint, settings: { ...endpoint.settings, isNamed } } : endpoint;
}

function tooSlow(): PlacementError {
  return new PlacementError(
    'TIMEOUT',
    'the registry configuration could not be read in time. Check its disk, and DNS.',
  );
}

/** Warnings about the nodes' settings that were not honoured for an image. */
export function ignoredSettingWarnings(config: CombinedConfig | undefined, image: string): Warning[] {
  const ignored = config?.ignored(parseReference(image)) ?? [];
  return ignored.flatMap(({ message, explains }): Warning[] =>
    explains ? [] : [{ code: 'CONFIG_IGNORED', message, image }],
  );
}

/** Sentences about those of the nodes' settings that were not honoured and may explain an error. */
export function ignoredSettingNotes(
  config: CombinedConfig | undefined,
  reference: ImageReference,
  { code }: PlacementError,
): string[] {
  const cause = code === 'TIMEOUT' ? 'UNREACHABLE' : code;
  const ignored = config?.ignored(reference) ?? [];
  return ignored.filter(({ explains = cause }) => explains === cause).map(({ message }) => message);
}
