import * as v from 'valibot';
import type { PlacementSettings } from '../../placement/settings.js';
import { isList } from '../../util/data.js';
import { parsedBy, satisfying } from '../../util/options.js';
import type { PlacementOptions, SwarmWindowsOptions } from '../options.js';
import type { Constraint } from './constraint.js';
import { checkKey, readConstraint } from './user-constraints.js';

/**
 * How to place a Swarm service.
 * @group Placing
 */
export interface ServiceOptions<T> extends PlacementOptions {
  /**
   * The live service as it is inspected, or its `Spec`. With it, placing restarts no task without a reason, and the
   * service keeps its placement and its digest while a registry is down.
   * @defaultValue none
   */
  previous?: T | Readonly<Partial<Record<'Spec' | 'PreviousSpec', T | undefined>>> | undefined;
  /**
   * What to do with `Placement.Platforms` that this package did not write. `'narrow'` takes them as your own limit, and
   * narrows the result by them. `'replace'` takes them as the Docker CLI's, and replaces them.
   * @defaultValue `'narrow'`
   */
  existingPlatforms?: 'narrow' | 'replace' | undefined;
  /**
   * How Windows images are matched to the builds of your nodes.
   * @defaultValue `{}`
   */
  windows?: SwarmWindowsOptions | undefined;
}

export interface SwarmSettings {
  buildLabel: string | undefined;
  existingPlatforms: 'narrow' | 'replace' | undefined;
  /** For a check of nodes: the images that each node holds, by its id or hostname. */
  nodeImages?: ReadonlyMap<string, unknown> | undefined;
}

export type ServiceSettings = PlacementSettings & SwarmSettings;

export const SWARM_OPTIONS = {
  existingPlatforms: v.optional(v.picklist(['narrow', 'replace'], "must be 'narrow' or 'replace'")),
};

const isTexts = (value: unknown): boolean => isList(value) && value.every((text) => typeof text === 'string');
const parseAll = parsedBy((texts) =>
  fallbackConstraints(texts).map((constraint, at) => {
    checkKey(constraint, ['constraints', at]);
    return constraint.text;
  }),
);
export const constraintsSchema = v.pipe(satisfying(isTexts, 'a list of strings'), parseAll);

/** The constraints of a fallback, from its `rules`. */
export function fallbackConstraints(rules: unknown = []): Constraint[] {
  return (rules as readonly string[]).map((text, at) => readConstraint(text, ['constraints', at]));
}
