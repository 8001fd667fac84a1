import { readdir, stat } from 'node:fs/promises';
import { basename, delimiter, dirname, isAbsolute, join } from 'node:path';
import { systemCode } from '../../errors.js';
import { digestOf, type ImageReference } from '../../image/reference.js';
import { compareText } from '../../util/data.js';
import { configError, ConfigFile, unreadable } from './config-file.js';
import { isHostFolder, isHostsFile, readHostsFile, readHostsFolder } from './containerd.js';
import { isDaemonJson, readDaemonJson } from './daemon-json.js';
import { isK3sFile, readK3sFile } from './k3s.js';
import { isRegistriesConf, readRegistriesConf } from './registries-conf.js';
import type { RegistryConfig, Route } from './route.js';

// Reads the registry configurations that the caller names, and tells their kinds apart by content.

/** If a folder holds one of these, naming the folder means that file. */
const MAIN_FILES = ['hosts.toml', 'registries.conf', 'registries.yaml', 'daemon.json'];
const UNKNOWN_KIND =
  "this is none of containerd's hosts.toml, registries.conf, k3s's registries.yaml and Docker's daemon.json";

/** Several configurations as one. For each image, the first that says something about it is used alone. */
export interface CombinedConfig extends Required<RegistryConfig> {
  /** Changes whenever a file's text does. */
  fingerprint: string;
  /** Whether a file spells out this `host[:port]`. */
  mentions(host: string): boolean;
}

export async function readRegistryConfigs(paths: readonly string[]): Promise<CombinedConfig> {
  const reader = new ConfigReader();
  const configs: RegistryConfig[] = [];
  for (const path of (await Promise.all(paths.map(rootsOf))).flat()) configs.push(await reader.read(path));
  const words = new Set(reader.texts.flatMap((text) => text.toLowerCase().split(/:?[\s"'/,=]+/)));
  return {
    fingerprint: digestOf(JSON.stringify(reader.texts)),
    mentions: (host) => words.has(host),
    async routeTo(reference) {
      let fallback: Route | undefined;
      for (const config of configs) {
        const route = await config.routeTo(reference);
        if (route && !route.isDefault) return route;
        fallback ??= route;
      }
      return fallback;
    },
    qualify: (name) =>
      configs.reduce<ImageReference | undefined>((found, config) => found ?? config.qualify?.(name), undefined),
    ignored: (reference) => configs.flatMap((config) => config.ignored?.(reference) ?? []),
  };
}

/** containerd's `config_path` may join several folders, as PATH does. Not all of them need to exist. */
async function rootsOf(path: string): Promise<string[]> {
  const roots = path.split(delimiter).filter(Boolean);
  if (!path.includes(delimiter) || !roots.every(isAbsolute)) return [path];
  const isMissing = await Promise.all(
    roots.map((root) =>
      stat(root).then(
        () => false,
        (error: unknown) => systemCode(error) === 'ENOENT',
      ),
    ),
  );
  return isMissing.every(Boolean) ? [path] : roots.filter((_, at) => !isMissing[at]);
}

class ConfigReader {
  readonly texts: string[] = [];

  async read(path: string): Promise<RegistryConfig> {
    const stats = await stat(path).catch((error: unknown) => Promise.reject(unreadable(path, error)));
    return stats.isDirectory() ? this.#readFolder(path) : this.#readFile(path);
  }

  async #readFile(path: string): Promise<RegistryConfig> {
    const file = await this.#open(path);
    if (file.syntax === 'toml') {
      if (isHostsFile(file)) return readHostsFile(this.#withFolderName(file));
      if (isRegistriesConf(file)) return readRegistriesConf([file, ...(await this.#dropIns(`${path}.d`))]);
    } else if (isK3sFile(file) || (file.syntax === 'yaml' && Object.keys(file.value).length === 0)) {
      return readK3sFile(file);
    } else if (file.syntax === 'json' && isDaemonJson(file)) {
      const certs = join(dirname(path), 'certs.d');
      // Root may keep a folder with keys to itself, and the images of other registries do not need it.
      const folders = await hostFoldersIn(certs).catch(() => []);
      const listings = await Promise.allSettled(folders.map((name) => listFolder(join(certs, name))));
      const readable = folders.filter((_, at) => listings[at]?.status === 'fulfilled');
      return readDaemonJson(file, await this.#readHostFolders(certs, readable));
    }
    const hint = 'plugins' in file.value ? '. Name the folder that its config_path gives' : '';
    throw file.error([], UNKNOWN_KIND + hint);
  }

  async #readFolder(path: string): Promise<RegistryConfig> {
    const names = await listFolder(path);
    const main = MAIN_FILES.find((name) => names.includes(name));
    if (main) return this.#readFile(join(path, main));
    if (names.includes('registries.conf.d'))
      return readRegistriesConf(await this.#dropIns(join(path, 'registries.conf.d')));
    if (names.includes('certs.d')) return this.#readFolder(join(path, 'certs.d'));
    const folders = await hostFoldersIn(path);
    if (folders.length === 0 && names.some(isDropIn)) return readRegistriesConf(await this.#dropIns(path));
    // An empty folder is a node with no mirrors. Anything else is more likely a wrong path, which would bypass them.
    if (folders.length === 0 && names.some((name) => !name.startsWith('.'))) {
      const problem = `it has no folder that is named after a registry, and none of ${MAIN_FILES.join(', ')}`;
      throw configError(path, `${problem}. Name the file itself`);
    }
    this.texts.push(...folders);
    return this.#readHostFolders(path, folders);
  }

  #readHostFolders(path: string, folders: readonly string[]): Promise<RegistryConfig> {
    return readHostsFolder(path, folders, async (file) =>
      (await listFolder(join(file, '..'))).includes('hosts.toml')
        ? this.#withFolderName(await this.#open(file, 'toml'))
        : undefined,
    );
  }

  /** The name of its folder decides which images a hosts.toml is for, so that is part of the fingerprint. */
  #withFolderName(file: ConfigFile): ConfigFile {
    this.texts.push(basename(dirname(file.path)));
    return file;
  }

  async #dropIns(folder: string): Promise<ConfigFile[]> {
    const files: ConfigFile[] = [];
    for (const name of (await listFolder(folder)).filter(isDropIn))
      files.push(await this.#open(join(folder, name), 'toml'));
    return files;
  }

  async #open(path: string, syntax?: 'toml'): Promise<ConfigFile> {
    const file = await ConfigFile.read(path, syntax);
    this.texts.push(file.text);
    return file;
  }
}

async function hostFoldersIn(path: string): Promise<string[]> {
  const names = (await listFolder(path)).filter(isHostFolder);
  // A link counts as what it leads to: a mounted ConfigMap consists of links.
  const kinds = await Promise.all(names.map((name) => stat(join(path, name)).catch(() => undefined)));
  return names.filter((_, at) => kinds[at]?.isDirectory());
}

/** macOS leaves a `._` file beside each file that it copies to another file system. */
function isDropIn(name: string): boolean {
  return name.endsWith('.conf') && !name.startsWith('._');
}

/** Sorted by name. A folder that does not exist is empty. */
async function listFolder(path: string): Promise<string[]> {
  const names = await readdir(path).catch((error: unknown) => {
    if (systemCode(error) === 'ENOENT') return [];
    throw unreadable(path, error);
  });
  return names.sort(compareText);
}
