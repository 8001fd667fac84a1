import * as v from 'valibot';
import { groupBy } from '../../util/data.js';
import { listOf, mapping, text } from '../../util/schema.js';

// The node labels that the kubelet sets: https://kubernetes.io/docs/reference/labels-annotations-taints/

export const OS_LABEL = 'kubernetes.io/os';
export const ARCHITECTURE_LABEL = 'kubernetes.io/arch';
export const HOSTNAME_LABEL = 'kubernetes.io/hostname';
export const BUILD_LABEL = 'node.kubernetes.io/windows-build';
export const PLATFORM_LABELS: readonly string[] = [OS_LABEL, ARCHITECTURE_LABEL, BUILD_LABEL];

/** Deprecated, but every kubelet still sets them to the same values. */
export const BETA_LABELS: ReadonlyMap<string, string> = new Map([
  ['beta.kubernetes.io/os', OS_LABEL],
  ['beta.kubernetes.io/arch', ARCHITECTURE_LABEL],
]);

// https://kubernetes.io/docs/concepts/overview/working-with-objects/labels/#syntax-and-character-set
const DNS_NAME = /^(?!.{254})[a-z0-9](?:[a-z0-9-]*[a-z0-9])?(?:\.[a-z0-9](?:[a-z0-9-]*[a-z0-9])?)*$/;
const NAME = /^[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?$/;

/** What most objects may be named, and what a label's prefix must be. */
export function isDnsName(text: string): boolean {
  return DNS_NAME.test(text);
}

export function isLabelName(text: unknown): boolean {
  const [name = '', prefix, ...more] = typeof text === 'string' ? text.split('/').reverse() : [];
  return NAME.test(name) && (prefix === undefined || isDnsName(prefix)) && more.length === 0;
}

export function isLabelValue(text: unknown): boolean {
  return text === '' || (typeof text === 'string' && NAME.test(text));
}

export function hasLabels(labels: Readonly<Record<string, string>>, wanted: Readonly<Record<string, string>>): boolean {
  return Object.entries(wanted).every(([key, value]) => labels[key] === value);
}

const requirementSchema = mapping({
  key: text,
  operator: v.picklist(
    ['In', 'NotIn', 'Exists', 'DoesNotExist', 'Gt', 'Lt'],
    'In, NotIn, Exists, DoesNotExist, Gt or Lt',
  ),
  values: v.nullish(listOf(text)),
});

export const requirementsSchema = listOf(requirementSchema);

export const termSchema = mapping({
  matchExpressions: v.nullish(requirementsSchema),
  matchFields: v.nullish(requirementsSchema),
});

/** Label names and their values, as in a `nodeSelector`. */
export type Labels = Readonly<Record<string, string>>;
export type Requirement = v.InferOutput<typeof requirementSchema>;
export type Term = v.InferOutput<typeof termSchema>;

/** Such a term matches no node. */
export function isEmptyTerm({ matchExpressions, matchFields }: Term): boolean {
  return !matchExpressions?.length && !matchFields?.length;
}

export function selectorRequirements(selector: Labels | null | undefined): Requirement[] {
  return Object.entries(selector ?? {}).map(([key, value]) => ({ key, operator: 'In', values: [value] }));
}

/** The only field of a node that `matchFields` can name. */
export const NAME_FIELD = 'metadata.name';

const INTEGER = /^[+-]?\d+$/;

/** Whether a label's value, `undefined` if the node lacks it, meets the requirement. */
export function meets(value: string | undefined, { operator, values }: Requirement): boolean {
  if (operator === 'Exists' || operator === 'DoesNotExist') return (value !== undefined) === (operator === 'Exists');
  if (operator === 'In' || operator === 'NotIn') {
    return (value !== undefined && (values?.includes(value) ?? false)) === (operator === 'In');
  }
  const [bound = ''] = values ?? [];
  if (value === undefined || !INTEGER.test(value) || !INTEGER.test(bound)) return false;
  return operator === 'Gt' ? BigInt(value) > BigInt(bound) : BigInt(value) < BigInt(bound);
}

/** A label or a field on which a term contradicts itself or a node selector. */
export function contradictedKey(selector: Labels, { matchExpressions, matchFields }: Term): string | undefined {
  return (
    [[...selectorRequirements(selector), ...(matchExpressions ?? [])], matchFields ?? []]
      // A value that no label can have may be a variable, which a later tool fills in.
      .map((all) => all.filter(({ values }) => values?.every(isLabelValue) ?? true))
      .flatMap((all) => [...groupBy(all, ({ key }) => key)])
      .find(([, onKey]) => !canAllBeMet(onKey))?.[0]
  );
}

/** For requirements on one key. It takes linear time, since a term may list thousands of nodes. */
function canAllBeMet(requirements: readonly Requirement[]): boolean {
  if (requirements.every((one) => meets(undefined, one))) return true;
  const valuesOf = (wanted: Requirement['operator']): string[][] =>
    requirements.flatMap(({ operator, values }) => (operator === wanted ? [values ?? []] : []));
  if (valuesOf('DoesNotExist').length > 0) return false;
  const above = valuesOf('Gt').reduce((most, [bound]) => Math.max(most, Number(bound)), -Infinity);
  const below = valuesOf('Lt').reduce((least, [bound]) => Math.min(least, Number(bound)), Infinity);
  const isInRange = (value: string): boolean =>
    (above === -Infinity && below === Infinity) || (Number(value) > above && Number(value) < below);
  const excluded = new Set(valuesOf('NotIn').flat());
  const [first, ...others] = valuesOf('In').map((values) => new Set(values));
  if (!first) return above + 1 < below;
  return [...first].some((value) => !excluded.has(value) && isInRange(value) && others.every((one) => one.has(value)));
}

/** The term as the API server stores it: fields in one order, and none that is empty. */
export function normalizeTerm({ matchExpressions, matchFields }: Term): Term {
  const normalize = (list: readonly Requirement[]): Requirement[] =>
    list.map(({ key, operator, values }) =>
      values?.length ? { key, operator, values: [...values] } : { key, operator },
    );
  const term: Term = {};
  if (matchExpressions?.length) term.matchExpressions = normalize(matchExpressions);
  if (matchFields?.length) term.matchFields = normalize(matchFields);
  return term;
}

export function requirementKey({ key, operator, values }: Requirement): string {
  return `${key} ${operator}${values?.length ? ` [${values.join(', ')}]` : ''}`;
}

export function termKey({ matchExpressions, matchFields }: Term): string {
  return `${matchExpressions?.map(requirementKey).join('\n') ?? ''}\n\n${matchFields?.map(requirementKey).join('\n') ?? ''}`;
}

export function requirementsIn({ matchExpressions, matchFields }: Term): Requirement[] {
  return [...(matchExpressions ?? []), ...(matchFields ?? [])];
}
