// The `customResources` option.
import * as v from 'valibot';
import { getIn } from '../../util/data.js';
import { keyedBy, optionsObject, readOption, satisfying } from '../../util/options.js';
import { quote } from '../../util/text.js';
import { type KnownKind, placeableKind } from './custom-kinds.js';
import { hasWildcard, isPathPattern } from './path-pattern.js';

const pattern = satisfying<string>(isPathPattern, 'a path such as "spec.groups[].template"');
const field = satisfying<string>(
  (text) => isPathPattern(text) && !hasWildcard(text),
  'the path of one field, such as "affinity"',
);
const patterns = v.pipe(v.array(pattern, 'must be a list of paths'), v.nonEmpty('must not be empty'));

const podSchema = optionsObject({
  at: v.optional(pattern, ''),
  images: v.optional(patterns, []),
  affinity: v.optional(field, ''),
  tolerations: v.optional(field),
  nodeSelector: v.optional(field),
});
const descriptionSchema = v.pipe(
  optionsObject({
    templates: v.optional(v.array(pattern, 'must be a list of paths')),
    pods: v.optional(v.array(podSchema, 'must be a list')),
  }),
  v.check(({ templates = [], pods = [] }) => templates.length + pods.length > 0, 'needs `templates` or `pods`'),
);
const keySchema = v.pipe(
  v.string(),
  v.regex(
    /^(?:\*|[a-z0-9-]+(?:\.[a-z0-9-]+)+\/[A-Za-z]\w*)$/,
    ({ input }) =>
      `has the key ${quote(input)}. Write the group and kind of a custom resource, such as "ray.io/RayCluster"`,
  ),
);
const kindsSchema = v.pipe(
  keyedBy(
    keySchema,
    v.lazy((given) => (given === true ? v.literal(true) : descriptionSchema)),
    'true, false or an object of kinds',
  ),
  v.rawCheck(({ dataset, addIssue }) => {
    for (const [kind, value] of dataset.typed ? dataset.value : []) {
      if (kind === '*' && value !== true) addIssue({ message: 'takes only true for "*"' });
      if (kind === '*' || value !== true || placeableKind(kind)) continue;
      addIssue({
        message: `has no built-in description of ${quote(kind)}. Check the spelling, or say where its pods are`,
      });
    }
  }),
);

export interface Requested {
  description: KnownKind;
  /** The caller wrote it. */
  isOwn: boolean;
}

/** Gives the description to place a kind by, if placing that kind was asked for. */
export function readCustomResources(options: object): (kind: string) => Requested | undefined {
  const given = getIn(options, ['customResources']) ?? false;
  const kinds = typeof given === 'boolean' ? undefined : readOption(kindsSchema, given, 'customResources');
  return (kind) => {
    const asked = kinds ? (kinds.get(kind) ?? kinds.get('*')) : given;
    const description = asked === true ? placeableKind(kind) : asked;
    return description ? { description, isOwn: asked !== true } : undefined;
  };
}
