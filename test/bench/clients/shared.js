import pLimit from 'p-limit';
import { sha256 } from '../workload.js';

/** Resolves the workload with a client that has only the two raw calls, each of which gives bytes. */
export function resolveWith({ getManifest, getConfig }, names, concurrency) {
  async function resolve(name) {
    const bytes = await getManifest(name);
    const { manifests, config } = JSON.parse(bytes);
    const platforms = manifests?.map(({ platform }) => platform) ?? [JSON.parse(await getConfig(name, config.digest))];
    return { digest: sha256(bytes), platforms };
  }
  return pLimit(concurrency).map(names, resolve);
}

/** Remembers what `make` gave for each key. */
export function remembered(make) {
  const made = new Map();
  return (key) => (made.has(key) ? made : made.set(key, make(key))).get(key);
}
