import { KNOWN_CUSTOM_KINDS } from '../schedulers/kubernetes/custom-kinds.js';
import { isPullSecret, loginsNamedBy, secretsOfAccount, setsPullSecrets } from '../schedulers/kubernetes/files.js';
import { namespaceOf, qualifiedKind } from '../schedulers/kubernetes/kind.js';
import { NODE_POOL } from '../schedulers/kubernetes/node-pools.js';
import { kubernetes } from '../schedulers/kubernetes/scheduler.js';
import { isDnsName } from '../schedulers/kubernetes/selector.js';
import { cached, type Fields, getIn, groupBy, listIn, textIn, unique, uniqueBy } from '../util/data.js';
import {
  type ClusterRequests,
  type ClusterSession,
  LIVE_UNKNOWN,
  NODES_UNKNOWN,
  NOT_LISTED,
  type SpecWithImages,
} from './cluster.js';
import { type ApiClient, type ApiContext, notAnApiServer } from './kubernetes-client.js';
import {
  type Address,
  builtIn,
  collectionOf,
  listPages,
  NODES,
  pathOf,
  readReply,
  type Reply,
  type Resource,
  RUNTIME_CLASSES,
  SECRETS,
  SERVICE_ACCOUNTS,
  withKind,
} from './kubernetes-resources.js';

const WORKLOADS = [
  ...['Deployment', 'StatefulSet', 'DaemonSet', 'ReplicaSet'].map((kind) => builtIn('apps/v1', kind)),
  ...['CronJob', 'Job'].map((kind) => builtIn('batch/v1', kind)),
  ...['ReplicationController', 'Pod'].map((kind) => builtIn('v1', kind)),
];
const BUILT_IN = [...WORKLOADS, builtIn('v1', 'PodTemplate')];

/** For more objects of one kind and namespace than this, one list costs less than a request for each. */
const MOST_SINGLE_READS = 8;
/** For more namespaces than this, one list of the whole cluster costs less than requests for each. */
const MOST_NAMESPACES = 32;
const LOGINS_UNKNOWN = 'a private image may not resolve';

export class KubernetesSession implements ClusterSession {
  readonly scheduler = kubernetes;
  readonly #replies = new Map<string, Promise<Reply>>();
  readonly #lists = new Map<string, Promise<Fields[] | undefined>>();
  readonly #missingSecrets = new Map<string, Set<string>>();
  #context: Promise<ApiContext> | undefined;

  constructor(
    private readonly client: ApiClient,
    private readonly requests: ClusterRequests,
    private readonly namespace: string | undefined,
  ) {}

  warnings: ClusterSession['warnings'] = () => this.requests.warnings();

  async nodes(): Promise<unknown[]> {
    // The list may outlast this call, so it uses none of this call's requests.
    const context = await this.#currentContext();
    const nodes = await this.requests.shared('nodes', (requests) =>
      listPages(NODES, '', (path) => request(this.client, context, requests, path)),
    );
    return this.#unlessRefused(nodes, NODES, NODES_UNKNOWN);
  }

  async nodePools(): Promise<unknown[]> {
    const [pools] = await this.#installed([NODE_POOL]);
    return pools
      ? this.#unlessRefused(await this.#list(pools, ''), pools, 'the nodes that Karpenter may add are not known')
      : [];
  }

  async runtimeClasses(): Promise<unknown[]> {
    const classes = await this.#list(RUNTIME_CLASSES, '');
    return this.#unlessRefused(classes, RUNTIME_CLASSES, 'their selectors and tolerations are not known');
  }

  async workloads(_withTasks: boolean, customKinds: readonly string[] = []): Promise<unknown[]> {
    const resources = [...WORKLOADS, ...(await this.#installed([...KNOWN_CUSTOM_KINDS.keys(), ...customKinds]))];
    const lists = resources.map(async (each) => this.#unlessRefused(await this.#list(each, ''), each, NOT_LISTED));
    return (await Promise.all(lists)).flat();
  }

  async live(specs: readonly unknown[]): Promise<unknown[]> {
    const addressOf = async (spec: unknown): Promise<Address | undefined> => {
      const name = textIn(spec, ['metadata', 'name']);
      const resource = name && (await this.#resourceOf(spec));
      if (!resource) return undefined;
      const namespace = resource.isClusterWide ? '' : (namespaceOf(spec) ?? (await this.#defaultNamespace()));
      return { resource, namespace, name };
    };
    const addresses = await Promise.all(specs.map(addressOf));
    const found = await this.#read(
      addresses.flatMap((address) => address ?? []),
      LIVE_UNKNOWN,
    );
    const live = addresses.map((address) => address && found.get(pathOf(address)));
    return live.map((object) => (getIn(object, ['metadata', 'deletionTimestamp']) ? undefined : object));
  }

  async pullSecrets(specs: readonly SpecWithImages[], deployed: readonly unknown[]): Promise<Fields[][]> {
    if (specs.length === 0) return [];
    const byDefault = await this.#defaultNamespace();
    const indexes = new Map<readonly unknown[], Map<string, unknown>>();
    const indexOf = (objects: readonly unknown[]): Map<string, unknown> =>
      cached(indexes, objects, () => loginObjectsIn(objects, byDefault));
    const pods = specs.map(({ spec, uses, beside = deployed }) => ({
      ...loginsNamedBy(spec, uses),
      namespace: namespaceOf(spec) ?? byDefault,
      given: (path: string) => indexOf(beside).get(path) ?? indexOf(deployed).get(path),
    }));
    /** For each pod, the objects with these names in its namespace. */
    const read = async (resource: Resource, names: readonly string[][]): Promise<unknown[][]> => {
      const wanted = pods.map(({ namespace, given }, at) =>
        unique(names[at] ?? []).map((name) => {
          const address = { resource, namespace, name };
          return { address, object: given(pathOf(address)) };
        }),
      );
      const missing = wanted.flat().flatMap(({ address, object }) => (object ? [] : address));
      const found = await this.#read(missing, LOGINS_UNKNOWN);
      return wanted.map((ofPod) => ofPod.map(({ address, object }) => object ?? found.get(pathOf(address))));
    };
    const accounts = await read(
      SERVICE_ACCOUNTS,
      pods.map((pod) => pod.accounts),
    );
    const names = pods.map((pod, at) => [...pod.secrets, ...(accounts[at] ?? []).flatMap(secretsOfAccount)]);
    const secrets = await read(SECRETS, names);
    for (const [at, { namespace }] of pods.entries())
      for (const name of names[at] ?? []) {
        const reply = this.#replies.get(pathOf({ resource: SECRETS, namespace, name }));
        if (!reply || (await reply) !== undefined) continue;
        for (const { image } of specs[at]?.uses ?? [])
          cached(this.#missingSecrets, image, () => new Set<string>()).add(`${namespace}/${name}`);
      }
    return secrets.map((ofPod) => ofPod.filter(isPullSecret));
  }

  missingSecrets(image: string): string[] {
    return [...(this.#missingSecrets.get(image) ?? [])];
  }

  #currentContext(): Promise<ApiContext> {
    return (this.#context ??= this.requests.shared('context', (own) =>
      own.run((signal) => this.client.context(signal)),
    ));
  }

  async #defaultNamespace(): Promise<string> {
    return this.namespace ?? (await this.#currentContext()).namespace ?? 'default';
  }

  /** `undefined` if the cluster does not have the kind yet. */
  async #resourceOf(spec: unknown): Promise<Resource | undefined> {
    const [kind, apiVersion] = [textIn(spec, ['kind']), textIn(spec, ['apiVersion'])];
    // A typed client's object may have no kind, and a StatefulSet then has the shape of a Deployment.
    const qualified = !kind && getIn(spec, ['spec', 'serviceName']) !== undefined ? 'StatefulSet' : qualifiedKind(spec);
    const known = BUILT_IN.find((resource) => resource.kind === qualified);
    if (known ?? !apiVersion) return known;
    return (await this.#resourcesIn(apiVersion)).find((resource) => resource.kind === kind);
  }

  async #resourcesIn(apiVersion: string): Promise<Resource[]> {
    const parts = apiVersion.split('/');
    const reply = parts.length === 2 && parts.every(isDnsName) ? await this.#get(`/apis/${apiVersion}`) : undefined;
    if (reply === 'forbidden') this.requests.refused(`get /apis/${apiVersion}`, 'its objects were not read');
    return listIn(reply, ['resources']).flatMap((each) => {
      const [plural = '', kind = ''] = [textIn(each, ['name']), textIn(each, ['kind'])];
      // A name with a slash is a subresource, such as `status`.
      return isDnsName(plural) ? { apiVersion, kind, plural, isClusterWide: !getIn(each, ['namespaced']) } : [];
    });
  }

  /** Those of these custom kinds that the cluster has. */
  async #installed(kinds: readonly string[]): Promise<Resource[]> {
    const reply = await this.#get('/apis');
    if (reply === 'forbidden') this.requests.refused('get /apis', 'no custom resource was audited');
    const versions = listIn(reply, ['groups'])
      .filter((group) => kinds.some((kind) => kind.startsWith(`${textIn(group, ['name'])}/`)))
      // A group's preferred version may lack its newer kinds.
      .flatMap((group) => [getIn(group, ['preferredVersion']), ...listIn(group, ['versions'])])
      .flatMap((version) => textIn(version, ['groupVersion']) ?? []);
    const resources = (await Promise.all(versions.map((apiVersion) => this.#resourcesIn(apiVersion)))).flat();
    const kindOf = (resource: Resource): string => qualifiedKind(resource) ?? '';
    return uniqueBy(resources, kindOf).filter((resource) => kinds.includes(kindOf(resource)));
  }

  /** Reads objects with few requests, and gives them by their paths. A role may allow `get` without `list`. */
  async #read(addresses: readonly Address[], effect: string): Promise<Map<string, Fields>> {
    const found = new Map<string, Fields>();
    const tryList = async ({ resource }: Address, namespace: string): Promise<boolean> => {
      // A list would hand us Secrets that no pod names.
      const objects = resource === SECRETS ? undefined : await this.#list(resource, namespace);
      for (const object of objects ?? []) found.set(pathOf(addressIn(resource, object, '')), object);
      return objects !== undefined;
    };
    const readOne = async (address: Address): Promise<void> => {
      const [{ resource, namespace, name }, path] = [address, pathOf(address)];
      const reply = await this.#get(path);
      if (reply === 'forbidden') this.requests.refused(`get ${nameInRole(resource)}`, effect, namespace || undefined);
      else if (textIn(reply, ['metadata', 'name']) === name) found.set(path, withKind(resource, reply as Fields));
      else if (reply) this.requests.fail(notAnApiServer(path));
    };
    const readNamespace = async (group: Address[]): Promise<void> => {
      const [first] = group as [Address];
      if (group.length <= MOST_SINGLE_READS || !(await tryList(first, first.namespace)))
        await Promise.all(group.map(readOne));
    };
    const readKind = async (group: Address[]): Promise<void> => {
      const namespaces = [...groupBy(group, ({ namespace }) => namespace).values()];
      if (namespaces.length <= MOST_NAMESPACES || !(await tryList(group[0] as Address, '')))
        await Promise.all(namespaces.map(readNamespace));
    };
    // Any other text names no object, and must not change the path of our request.
    const valid = addresses.filter(({ namespace, name }) => isDnsName(name) && (!namespace || isDnsName(namespace)));
    const kinds = groupBy(uniqueBy(valid, pathOf), ({ resource }) => collectionOf(resource, ''));
    await Promise.all([...kinds.values()].map(readKind));
    return found;
  }

  #unlessRefused(objects: Fields[] | undefined, resource: Resource, effect: string): Fields[] {
    if (!objects) this.requests.refused(`list ${nameInRole(resource)}`, effect);
    return objects ?? [];
  }

  #list(resource: Resource, namespace: string): Promise<Fields[] | undefined> {
    return cached(this.#lists, collectionOf(resource, namespace), () =>
      listPages(resource, namespace, (path) => this.#request(path)).catch((error: unknown) =>
        this.requests.fail(error),
      ),
    );
  }

  #get(path: string): Promise<Reply> {
    return cached(this.#replies, path, () => this.#request(path));
  }

  async #request(path: string): Promise<Reply> {
    return request(this.client, await this.#currentContext(), this.requests, path);
  }
}

function request(
  client: ApiClient,
  { root = '' }: ApiContext,
  requests: ClusterRequests,
  path: string,
): Promise<Reply> {
  return requests.run(async (signal) => readReply(await client.get(root + path, signal), path));
}

/** The Secrets and ServiceAccounts that will replace the cluster's, by their paths. The last of two with one name stays. */
function loginObjectsIn(objects: readonly unknown[], byDefault: string): Map<string, unknown> {
  const entries = objects.flatMap((object): [string, unknown][] => {
    const resource = qualifiedKind(object) === 'Secret' ? SECRETS : setsPullSecrets(object) && SERVICE_ACCOUNTS;
    return resource ? [[pathOf(addressIn(resource, object, byDefault)), object]] : [];
  });
  return new Map(entries);
}

function addressIn(resource: Resource, object: unknown, byDefault: string): Address {
  return { resource, namespace: namespaceOf(object) ?? byDefault, name: textIn(object, ['metadata', 'name']) ?? '' };
}

/** As `kubectl auth can-i` takes it. */
function nameInRole({ apiVersion, plural }: Resource): string {
  return [plural, ...apiVersion.split('/').slice(0, -1)].join('.');
}
