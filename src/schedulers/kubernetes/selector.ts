import * as v from 'valibot';
import { listOf, mapping, text } from '../../util/schema.js';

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
