import { LRUCache } from 'lru-cache';
import { SharedWork } from '../abort.js';
import { PlacementError } from '../errors.js';
import { type HttpResponse, isSuccess } from '../http/http-client.js';
import type { Host, HostRequest } from './host.js';
import { basicValue, type Login, secretsOf } from './logins.js';
import type { Limits } from './queue.js';
import { type BearerDemand, type Demand, demandKey, fetchToken, pullScope, readDemand } from './token.js';

/** An Authorization header, and the challenge that it answers. */
interface Grant {
  authorization: string;
  demand: Demand;
  expiresAt: number;
  /** Made from another repository's challenge, and not accepted yet. */
  guessed: boolean;
  /** The login itself, not a token that was issued for it. */
  fixed: boolean;
}

/** How a grant that was not made for this very request fared. */
interface Refused {
  demand: Demand;
  /** Whether the same challenge would only lead to the same refusal. */
  final: boolean;
  outcome: HttpResponse | PlacementError;
}

type ContentRequest = Pick<HostRequest, 'target' | 'method' | 'accept' | 'maxBytes'>;

const MIN_GRANT_BYTES = 1024 * 1024;
const GRANT_OVERHEAD_BYTES = 600;
const MAX_CHALLENGES = 2;
const MAX_REFUSED_LOGINS = 1000;
const REFUSAL_MEMORY_MS = 60_000;

/** Tokens, by host, repository and login. */
export class Grants {
  readonly known: LRUCache<string, Grant>;
  readonly requests = new SharedWork<Grant>();
  /** The logins that a host has lately refused for an image that anyone may read. */
  readonly refused = new LRUCache<string, true>({ max: MAX_REFUSED_LOGINS, ttl: REFUSAL_MEMORY_MS });

  constructor(maxBytes: number) {
    this.known = new LRUCache({
      maxSize: Math.max(maxBytes, MIN_GRANT_BYTES),
      sizeCalculation: ({ authorization }) => authorization.length + GRANT_OVERHEAD_BYTES,
    });
  }
}

/** Sends the requests of one look-up to one repository, under one login or none, and answers the challenges. */
export class Session {
  /** What a server might echo. */
  readonly secrets: Set<string>;
  /** Whether the host took an interest in who is asking. */
  challenged = false;
  readonly #host: Host;
  readonly #repository: string;
  readonly #login: Login | undefined;
  readonly #grants: Grants;
  readonly #key: string;

  constructor(host: Host, repository: string, login: Login | undefined, grants: Grants) {
    this.#host = host;
    this.#repository = repository;
    this.#login = login;
    this.#grants = grants;
    this.#key = `${host.name}/${repository} ${login?.id ?? ''}`;
    this.secrets = new Set(login && secretsOf(login.credential));
  }

  async request(request: ContentRequest, limits: Limits): Promise<HttpResponse> {
    const release = await this.#host.probe(limits);
    let refused: Refused | undefined;
    let response: HttpResponse;
    let demand: Demand | undefined;
    try {
      const first = await this.#sendUnasked(request, limits);
      if (first && 'status' in first) return first;
      refused = first;
      // Some registries give a true challenge only to a request that has no Authorization.
      response = await this.#send(request, undefined, limits);
      demand = this.#demandIn(response) ?? (await this.#ping(request, response, limits));
      if (demand) this.#learn(demand);
      else if (refused && isSuccess(response)) this.#host.usualDemand = undefined;
    } finally {
      release?.();
    }
    if (refused?.final && demand && demandKey(demand) === demandKey(refused.demand)) {
      if (refused.outcome instanceof PlacementError) throw refused.outcome;
      return refused.outcome;
    }
    for (let round = 0; demand && round < MAX_CHALLENGES; round += 1) {
      const grant = await this.#obtain(demand, false, limits);
      if (!grant) break;
      response = await this.#send(request, grant, limits);
      const next = this.#demandIn(response);
      demand = next?.scheme === 'bearer' && demandKey(next) !== demandKey(demand) ? next : undefined;
    }
    return response;
  }

  /** Tries a known token, or else one for the challenge that the host gave for other repositories. */
  async #sendUnasked(request: ContentRequest, limits: Limits): Promise<HttpResponse | Refused | undefined> {
    let grant = this.#knownGrant();
    const usual = this.#host.usualDemand;
    if (!grant && usual) {
      const demand = usual.scheme === 'basic' ? usual : { ...usual, scope: pullScope(this.#repository) };
      try {
        grant = await this.#obtain(demand, true, limits);
      } catch (error) {
        if (limits.signal.aborted || !(error instanceof PlacementError)) throw error;
        return { demand, final: true, outcome: error };
      }
    }
    if (!grant) return undefined;
    const { demand, guessed, fixed } = grant;
    const response = await this.#send(request, grant, limits);
    const doubtful = guessed && !fixed ? [400, 401, 403, 404] : [400, 401, 403];
    if (!doubtful.includes(response.status) || !this.#isOwn(response)) return response;
    if (this.#grants.known.peek(this.#key) === grant) this.#grants.known.delete(this.#key);
    return { demand, final: guessed || fixed, outcome: response };
  }

  async #send(request: ContentRequest, grant: Grant | undefined, limits: Limits): Promise<HttpResponse> {
    const { secrets } = this;
    const authorization = grant?.authorization;
    if (authorization) {
      secrets.add(authorization.slice(authorization.indexOf(' ') + 1));
      this.challenged = true;
    }
    const response = await this.#host.send({ ...request, authorization, secrets }, limits);
    if (grant && isSuccess(response)) grant.guessed = false;
    if (response.status !== 401 || this.#isOwn(response)) return response;

    // The host that a redirect leads to never sees the login, so it gets an anonymous token at most.
    const demand = readDemand(response, this.#repository);
    if (demand?.scheme !== 'bearer') return response;
    const send = (next: HostRequest): Promise<HttpResponse> => this.#host.send({ ...next, via: response.url }, limits);
    const { value } = await fetchToken(demand, response.url, undefined, secrets, send);
    secrets.add(value);
    return send({ ...request, target: response.url, authorization: `Bearer ${value}`, secrets });
  }

  #isOwn({ url }: HttpResponse): boolean {
    return url.origin === this.#host.base.origin;
  }

  #demandIn(response: HttpResponse): Demand | undefined {
    return response.status >= 400 && this.#isOwn(response) ? readDemand(response, this.#repository) : undefined;
  }

  /** Some registries hide a private repository from strangers, and give their challenge only at the root. */
  async #ping(request: ContentRequest, response: HttpResponse, limits: Limits): Promise<Demand | undefined> {
    const hidden = [401, 403, 404].includes(response.status) && this.#isOwn(response);
    if (!hidden || !this.#login || request.method !== 'GET') return undefined;
    const ping = this.#host.send({ ...request, target: '/v2/', secrets: this.secrets }, limits);
    const demand = await ping.then(
      (reply) => this.#demandIn(reply),
      () => undefined,
    );
    return demand?.scheme === 'bearer' ? { ...demand, scope: pullScope(this.#repository) } : demand;
  }

  #learn(demand: Demand): void {
    const predictable = demand.scheme === 'basic' || demand.scope === pullScope(this.#repository);
    this.#host.usualDemand = predictable ? demand : undefined;
  }

  async #obtain(demand: Demand, guessed: boolean, limits: Limits): Promise<Grant | undefined> {
    const credential = this.#login?.credential;
    const fixed = { demand, guessed, fixed: true, expiresAt: Infinity };
    if (credential && 'registryToken' in credential)
      return this.#keep({ ...fixed, authorization: `Bearer ${credential.registryToken}` });
    if (demand.scheme === 'bearer') return this.#token(demand, guessed, limits);
    return credential && 'password' in credential
      ? this.#keep({ ...fixed, authorization: `Basic ${basicValue(credential)}` })
      : undefined;
  }

  #token(demand: BearerDemand, guessed: boolean, limits: Limits): Promise<Grant> | Grant {
    // Another look-up may have got this token while ours waited for its challenge.
    const known = this.#knownGrant();
    if (known && demandKey(known.demand) === demandKey(demand)) return known;
    return this.#grants.requests.run(`${this.#key} ${demandKey(demand)}`, limits.signal, async (signal) => {
      const send = (request: HostRequest): Promise<HttpResponse> => this.#host.send(request, { ...limits, signal });
      const { value, expiresAt } = await fetchToken(
        demand,
        this.#host.base,
        this.#login?.credential,
        this.secrets,
        send,
      );
      return this.#keep({ authorization: `Bearer ${value}`, demand, expiresAt, guessed, fixed: false });
    });
  }

  #knownGrant(): Grant | undefined {
    const grant = this.#grants.known.get(this.#key);
    return grant && grant.expiresAt > Date.now() ? grant : undefined;
  }

  #keep(grant: Grant): Grant {
    this.#grants.known.set(this.#key, grant);
    return grant;
  }
}
