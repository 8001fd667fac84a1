import * as v from 'valibot';
import type { PlacementSettings } from '../../placement/settings.js';
import { isList } from '../../util/data.js';
import { parsedBy, readOption, satisfying } from '../../util/options.js';
import type { PlacementOptions, SwarmWindowsOptions } from '../options.js';
import { settingsReader } from '../settings.js';
import { buildLabelOption } from './build-label.js';
import type { Constraint } from './constraint.js';
import { readConstraint } from './user-constraints.js';

/**
 * How to place a Swarm service.
 * @group Placing
 */
export interface ServiceOptions<T> extends PlacementOptions {
  /**
   * The live spec. Give it if your tool builds each update afresh, so that the service keeps its placement and its
   * digest while a registry is down.
   * @defaultValue none
   */
  previous?: T | undefined;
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

export interface ServiceSettings extends PlacementSettings {
  buildLabel: string | undefined;
  replacesPlatforms: boolean;
}

const isTexts = (value: unknown): boolean => isList(value) && value.every((text) => typeof text === 'string');
const parseAll = parsedBy((texts) => fallbackConstraints(texts).map(({ text }) => text));
const constraintsSchema = v.pipe(satisfying(isTexts, 'a list of strings'), parseAll);
const readSharedSettings = settingsReader('live', 'constraints', constraintsSchema);

const swarmOptionsSchema = v.object({
  existingPlatforms: v.optional(v.picklist(['narrow', 'replace'], "must be 'narrow' or 'replace'")),
  windows: v.optional(v.object({ buildLabel: buildLabelOption })),
});

export function readServiceSettings(options: object): ServiceSettings {
  const shared = readSharedSettings(options);
  const { existingPlatforms, windows } = readOption(swarmOptionsSchema, options);
  return {
    buildLabel: windows?.buildLabel,
    replacesPlatforms: existingPlatforms === 'replace',
    pinsShortNames: true,
    ...shared,
  };
}

/** The constraints of a fallback, from its `rules`. */
export function fallbackConstraints(rules: unknown = []): Constraint[] {
  return (rules as readonly string[]).map((text, at) => readConstraint(text, ['constraints', at]));
}
