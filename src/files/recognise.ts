import { hasOnlyComposeKeys, kindOf } from '../schedulers/kind.js';
import { fieldOf, type Fields, isFields, isList } from '../util/data.js';
import type { DeploymentFile } from './deployment-file.js';
import { isInTemplate } from './yaml/syntax-error.js';

// A folder holds much YAML and JSON that is not ours, so the test for a deployment file is stricter there.

/** A quick test that spares the parsing of most other files. */
export function mayBeDeploymentFile(text: string): boolean {
  return /\b(?:apiVersion|services|include|TaskTemplate)["']?\s*:/.test(text);
}

/** Why a file that was found in a folder is not placed, if it is not. */
export function whyPassedOver(
  { source, values, errors, uses, isParsed }: DeploymentFile,
  name: string,
): string | undefined {
  if (errors.some(isInTemplate) || uses.some(({ image }) => image.includes('{{'))) return TEMPLATE;
  const isValues = /(?:^|[._-])values[._-]/.test(name);
  if (values.some(isObjectOrService)) return undefined;
  const stacks = values.filter(isFields).filter((value) => kindOf(value) === 'stack' && isStack(value));
  // Helm values can have `services` with images too.
  const isSure = /compose/.test(name) || (!isValues && stacks.every(hasOnlyComposeKeys));
  if (stacks.length > 0) return isSure ? undefined : DOUBTFUL_STACK;
  // A deployment file with a syntax error must be reported, but a JSON file with comments need not be.
  const looksLikeOne = /^\s*"?(?:apiVersion|TaskTemplate)"?\s*:|^services:/m.test(source.text);
  return !isParsed && looksLikeOne && !isValues ? undefined : NO_DEPLOYMENT_FILE;
}

export const NO_DEPLOYMENT_FILE = 'it is no deployment file';
const DOUBTFUL_STACK =
  'it has `services`, but its name or its other keys are not those of a stack file. Name it to have it placed';
const TEMPLATE = 'it is a template. Place what is rendered from it';

function isObjectOrService(value: unknown): boolean {
  if (isList(value)) return value.some(isObjectOrService);
  if (!isFields(value)) return false;
  switch (kindOf(value)) {
    case 'kubernetes':
      return typeof value.apiVersion === 'string' && typeof value.kind === 'string';
    case 'stack':
      return false;
    default:
      return kindOf(value.Spec ?? value) === 'service';
  }
}

function isStack({ services, include }: Fields): boolean {
  const runsSomething = (service: unknown): boolean =>
    typeof fieldOf(service, 'image') === 'string' || !!(fieldOf(service, 'extends') ?? fieldOf(service, 'build'));
  // Other tools have an `include` too, so one without `services` must name a Compose file.
  return isFields(services)
    ? Object.values(services).some(runsSomething)
    : isList(include) && include.some((item) => /compose|stack/.test(JSON.stringify(item)));
}
