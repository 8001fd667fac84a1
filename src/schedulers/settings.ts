import * as v from 'valibot';
import { invalidOption } from '../errors.js';
import { fleetOption, platformsSchema, somePlatformsSchema } from '../image/fleet.js';
import { rangeOf } from '../image/platform-set.js';
import { readVerify, verifyOption, type VerifyOption } from '../image/verify-option.js';
import { buildOption, isolationOption } from '../image/windows.js';
import type { PlacementSettings } from '../placement/settings.js';
import { fieldOf, isFields } from '../util/data.js';
import { anything, batchOptions, flagOption, keyedBy, optionsObject, readOption } from '../util/options.js';

/** The options of every placing and resolving function. It is one list, so that one object can serve several calls. */
export const PLACING_OPTIONS = {
  ...v.entriesFromList(['sources', 'fallback', 'previous', 'overrides', 'platforms', 'pin', 'repin'], anything),
  ...v.entriesFromList(['allow32BitOn64Bit', 'windows', 'existingPlatforms', 'runtimeClasses'], anything),
  ...v.entriesFromList(['customResources', 'tolerate', 'prefer', 'fleet'], anything),
  ...v.entriesFromList(['images', 'env', 'filename'], anything),
  verify: verifyOption,
  ...batchOptions,
};
export const optionNamesSchema = optionsObject(PLACING_OPTIONS);
export const auditOptionNamesSchema = optionsObject({ ...PLACING_OPTIONS, nodes: anything, target: anything });

const overrideSchema = v.lazy((given) => (given === 'any' ? v.literal('any') : somePlatformsSchema));

const settingsSchema = v.object({
  fallback: anything,
  overrides: v.optional(keyedBy(v.string(), overrideSchema, 'an object that maps image globs to lists of platforms')),
  platforms: v.optional(somePlatformsSchema),
  fleet: fleetOption,
  pin: v.optional(
    v.union([v.boolean(), v.picklist(['digest-only', 'remove'])], "must be true, false, 'digest-only' or 'remove'"),
  ),
  repin: flagOption,
  allow32BitOn64Bit: flagOption,
  windows: v.optional(
    optionsObject({
      buildLabel: anything,
      isolation: isolationOption,
      minimumBuild: v.optional(buildOption),
      extraHostBuilds: v.optional(v.array(buildOption, 'must be a list')),
    }),
  ),
});

/**
 * Makes a scheduler's `readSettings`. `rulesField` is the field of a fallback that holds rules in this scheduler's own
 * terms, and `rulesSchema` checks it.
 */
export function settingsReader(
  defaultPin: PlacementSettings['pin'],
  rulesField: string,
  rulesSchema: v.GenericSchema<unknown, object>,
): (options: object) => PlacementSettings {
  const fallbackSchema = optionsObject({
    platforms: v.optional(platformsSchema),
    ...v.entriesFromList(['constraints', 'nodeSelector'], anything),
    [rulesField]: v.optional(rulesSchema),
  });

  function readFallback(fallback: unknown): ReturnType<PlacementSettings['fallbackFor']> {
    if (fallback === undefined || fallback === 'unconstrained' || fallback === 'reject') return fallback;
    if (fallback instanceof Promise)
      throw invalidOption('A `fallback` function must return its result, not a promise.');
    const given = readOption(fallbackSchema, isFields(fallback) ? fallback : {}, 'fallback');
    const platforms = given.platforms?.length ? given.platforms : undefined;
    const rules = Object.keys(fieldOf(given, rulesField) ?? {}).length > 0 ? fieldOf(given, rulesField) : undefined;
    if (platforms ?? rules) return { platforms, rules, assumed: true };
    throw invalidOption(
      '`fallback` has nothing that this scheduler can use. ' +
        `Give \`fallback.platforms\` or \`fallback.${rulesField}\`, or 'unconstrained' or 'reject'.`,
    );
  }

  return (options) => {
    const { fallback, overrides = [], platforms, windows, ...flags } = readOption(settingsSchema, options);
    if (flags.pin === 'remove' && flags.repin) {
      throw invalidOption(`\`pin: 'remove'\` drops the digests that \`repin\` would move. Give one of them.`);
    }
    const decide = typeof fallback === 'function' ? (fallback as PlacementSettings['fallbackFor']) : undefined;
    // A fixed fallback is checked now, because an outage is the worst time to find a typing error in it.
    const fixed = decide ? undefined : readFallback(fallback);
    return {
      fallbackFor: (image, error) => (decide ? readFallback(decide(image, error)) : fixed),
      overrides: [...overrides].map(([glob, list]) => ({
        glob,
        compatibility: list === 'any' ? {} : { platforms: list },
      })),
      ranges: platforms?.map(rangeOf),
      fleet: flags.fleet,
      pin: flags.pin ?? defaultPin,
      verify: readVerify({ verify: (options as VerifyOption).verify }).level,
      repin: flags.repin ?? false,
      allow32BitOn64Bit: flags.allow32BitOn64Bit ?? false,
      isolation: windows?.isolation,
      minimumBuild: windows?.minimumBuild,
      extraBuilds: windows?.extraHostBuilds ?? [],
    };
  };
}
