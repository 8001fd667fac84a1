import { type FieldPath, invalidSpec } from '../errors.js';
import { type Fields, isFields, isList } from '../util/data.js';

/** What a value is. An `inspected service` is a service as the Engine API returns it, with its spec under `Spec`. */
export type Kind = 'kubernetes' | 'service' | 'inspected service' | 'stack';

/** Detects a value's kind by its keys alone, since a piped file has no name. */
export function kindOf(value: unknown): Kind | undefined {
  if (!isFields(value)) return undefined;
  if (typeof value.kind === 'string') return 'kubernetes';
  if ('TaskTemplate' in value) return 'service';
  if (isFields(value.Spec)) return 'inspected service';
  if ('containers' in value) return 'kubernetes';
  return 'services' in value || isComposeInclude(value) ? 'stack' : undefined;
}

const COMPOSE_KEY = /^(?:version|name|include|services|networks|volumes|secrets|configs|models|x-.*)$/;

/** Whether a document has no key that a Compose file could not have. */
export function hasOnlyComposeKeys(document: Fields): boolean {
  return Object.keys(document).every((key) => COMPOSE_KEY.test(key));
}

function isComposeInclude(document: Fields): boolean {
  return isList(document.include) && hasOnlyComposeKeys(document);
}

export const KNOWN_KINDS =
  'a stack file (with `services`), a Kubernetes object (with `kind`) or a Swarm service (with `TaskTemplate`)';

export const EMPTY_FILE = 'The file is empty. If it came through a pipe, check the command that wrote it.';

const ADVICE: Partial<Record<Kind, string>> = {
  kubernetes: 'is a Kubernetes object. Use `placeWorkload`',
  service: 'is a Swarm service. Use `placeService`',
  'inspected service': 'is a whole service, as inspected. Pass its `Spec`',
};

/** Fails if the value is of one of these kinds, and says what to do with it instead. */
export function refuseKinds(kinds: readonly Kind[], value: unknown, at: FieldPath): void {
  const kind = kindOf(value);
  if (kind && kinds.includes(kind)) throw invalidSpec(at, ADVICE[kind] ?? `is a ${kind}`);
}
