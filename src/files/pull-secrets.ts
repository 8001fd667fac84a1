import type { FieldPath } from '../errors.js';
import { counterpartFinder, type NamedObject, nameOf } from '../schedulers/counterparts.js';
import { type Fields, listIn, textIn, unique } from '../util/data.js';
import type { Placeable } from './located.js';

export type PullSecret = Fields;

/** Finds the Secrets of a file that a workload of the same file names in its `imagePullSecrets`. */
export function pullSecretFinder(objects: readonly unknown[]): (placeable: Placeable) => PullSecret[] {
  // Reversed, because `kubectl apply` keeps the last of two Secrets with one name.
  const secrets = objects.filter(isPullSecret).reverse();
  if (secrets.length === 0) return () => [];
  const counterpartsOf = counterpartFinder(secrets.map((object) => ({ name: nameOf(object), object })));
  return ({ object, uses }) => {
    const { namespace } = nameOf(object);
    return unique(uses.flatMap(({ path }) => namesAbove(object, path))).flatMap((name) => {
      // If the workload or the Secret has no namespace, kubectl may put both in the same one.
      const named = [namespace, undefined].flatMap((own) => counterpartsOf({ kind: 'Secret', name, namespace: own }));
      const isReachable = (secret: NamedObject): boolean =>
        !namespace || (secret.name.namespace ?? namespace) === namespace;
      return named
        .filter(isReachable)
        .slice(0, 1)
        .map((secret) => secret.object as PullSecret);
    });
  };
}

export function isPullSecret(object: unknown): object is PullSecret {
  return textIn(object, ['kind']) === 'Secret' && /^kubernetes\.io\/docker/.test(textIn(object, ['type']) ?? '');
}

/** A pod spec has the list beside its containers. A custom resource has it somewhere above its images. */
function namesAbove(object: unknown, imagePath: FieldPath): string[] {
  const lists = imagePath.map((_, depth) => listIn(object, [...imagePath.slice(0, depth), 'imagePullSecrets']));
  return lists.flat().flatMap((item) => (typeof item === 'string' ? item : (textIn(item, ['name']) ?? [])));
}
