import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import { basename } from 'node:path';
import { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import { DOCKER_HUB } from '../../image/reference.js';
import { bareHost, inRange, isLoopback } from '../../util/address.js';
import { uniqueBy } from '../../util/data.js';
import { anything } from '../../util/options.js';
import { listOf, mapping } from '../../util/schema.js';
import { type ConfigFile, parsedText, textsSetting } from './config-file.js';
import { type EndpointConfig, INSECURE, originEndpoint, parseAddress, type RegistryConfig } from './route.js';

// Docker's daemon.json: https://docs.docker.com/reference/cli/dockerd/#insecure-registries

const mirrorSchema = parsedText((given) => {
  const address = parseAddress(given);
  return address?.scheme && address;
}, 'a URL that starts with http:// or https://, with no login or query');
const fileSchema = mapping({
  'registry-mirrors': v.nullish(listOf(mirrorSchema), []),
  'insecure-registries': textsSetting,
  proxies: v.nullish(mapping({ 'http-proxy': anything, 'https-proxy': anything }), {}),
});

/** Enough of dockerd's settings to tell its file from other JSON. Many such files say nothing about registries. */
const COMMON_KEYS =
  /^(?:registry-mirrors|insecure-registries|proxies|log-\w+|storage-\w+|data-root|exec-opts|live-restore|features|runtimes|debug|dns)$/;

export function isDaemonJson({ path, value }: ConfigFile): boolean {
  const keys = Object.keys(value);
  // A file with `auths` is the Docker CLI's config.json.
  if (keys.includes('auths')) return false;
  return basename(path) === 'daemon.json' || keys.length === 0 || keys.some((key) => COMMON_KEYS.test(key));
}

/** `certs` is the certs.d folder beside the file. With the containerd image store, dockerd reads each hosts.toml in it. */
export function readDaemonJson(file: ConfigFile, certs: RegistryConfig): RegistryConfig {
  const { proxies, ...lists } = file.check(fileSchema);
  const mirrors = uniqueBy(lists['registry-mirrors'], (address) => JSON.stringify(address));
  const insecure = lists['insecure-registries'].map((entry) => entry.toLowerCase().replace(/^https?:\/\//, ''));
  const ranges = insecure.filter((entry) => /\/\d+$/.test(entry));
  const resolved = new LRUCache<string, Promise<string[]>>({ max: 1000, ttl: 60_000 });

  /** Docker tests a range against the addresses that a name resolves to. Loopback is always insecure. */
  async function isInsecure(host: string): Promise<boolean> {
    if (host === DOCKER_HUB) return false;
    const name = bareHost(new URL(`http://${host}`).hostname);
    if (insecure.includes(host) || isLoopback(name)) return true;
    if (ranges.length === 0) return false;
    const finding = isIP(name) ? [name] : (resolved.get(name) ?? addressesOf(name));
    if (finding instanceof Promise && !resolved.has(name)) resolved.set(name, finding);
    return (await finding).some((address) => ranges.some((range) => inRange(address, range)));
  }

  return {
    async routeTo(reference) {
      const { registry, repository } = reference;
      const ofFolder = await certs.routeTo(reference);
      // dockerd adds the settings of daemon.json only if the folder names no mirror.
      if (ofFolder?.hasHostTables) return ofFolder;
      const [server = originEndpoint(reference)] = ofFolder?.endpoints ?? [];
      const own = (registry === DOCKER_HUB ? mirrors : []).map(
        async ({ scheme, host, path }): Promise<EndpointConfig> => {
          const skipsCheck = (await isInsecure(host)) || server.settings?.insecure;
          const settings = { ...server.settings, plainHttp: scheme === 'http', insecure: skipsCheck };
          return { host, apiPath: path.endsWith('/v2') ? path : `${path}/v2`, repository, isMirror: true, settings };
        },
      );
      const last = (await isInsecure(server.host))
        ? { ...server, settings: { ...server.settings, ...INSECURE } }
        : server;
      const isDefault = own.length === 0 && !insecure.includes(registry) && !ofFolder?.file.endsWith('.toml');
      return { file: file.path, endpoints: [...(await Promise.all(own)), last], isDefault };
    },
    ignored() {
      const message = `The proxies in ${file.path} are not used. Set HTTPS_PROXY and NO_PROXY to the same.`;
      return (proxies['https-proxy'] ?? proxies['http-proxy']) ? [{ message, explains: 'UNREACHABLE' }] : [];
    },
  };
}

async function addressesOf(name: string): Promise<string[]> {
  return (await lookup(name, { all: true }).catch(() => [])).map(({ address }) => address);
}
