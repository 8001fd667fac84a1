import { PlacementError, type Warning } from '../../errors.js';
import { fieldOf, type Fields, isFields, isList, listIn, textIn } from '../../util/data.js';
import type { NamedObject } from '../counterparts.js';
import type { ForeignFormat, Kind, Member, Scheduler } from '../scheduler.js';
import { isServiceSkipped } from './read.js';
import { translateStackService } from './stack.js';

// A stack file as a whole: how to tell one from other YAML, and where Docker reads more of it than we do.

const COMPOSE_KEY = /^(?:version|name|include|services|networks|volumes|secrets|configs|models|x-.*)$/;
export const STACK_LABEL = 'com.docker.stack.namespace';
const MERGE_FIRST = 'Merge the files with `docker compose config`, and use what that prints.';
const DOUBTFUL =
  'it has `services`, but its name or its other keys are not those of a stack file. Name it to have it placed';

export function isStackFile(document: Fields): boolean {
  return 'services' in document || (isList(document.include) && hasOnlyComposeKeys(document));
}

/** `scheduler` places the file's services. */
export function stackFileKind(scheduler: Scheduler): Kind {
  return {
    advice: 'a parsed Compose or stack file. Give its text to `placeFile`',
    role: 'document',
    members: (stack) => servicesOf(stack, scheduler),
    refusesRepeatedKeys: true,
    unread: (stack) =>
      listIn(stack, ['include']).length > 0
        ? [{ path: ['include'], message: `The services that \`include\` adds were not read. ${MERGE_FIRST}` }]
        : [],
    isPlacedInFolder(stack, { name, isHelmValues }) {
      if (!runsContainers(stack as Fields)) return false;
      // Helm values can have `services` with images too.
      return /compose/.test(name) || (!isHelmValues && hasOnlyComposeKeys(stack as Fields)) || DOUBTFUL;
    },
  };
}

function hasOnlyComposeKeys(document: Fields): boolean {
  return Object.keys(document).every((key) => COMPOSE_KEY.test(key));
}

function runsContainers({ services, include }: Fields): boolean {
  const runsOne = (service: unknown): boolean =>
    typeof fieldOf(service, 'image') === 'string' || !!(fieldOf(service, 'extends') ?? fieldOf(service, 'build'));
  // Other tools have an `include` too, so one without `services` must name a Compose file.
  return isFields(services)
    ? Object.values(services).some(runsOne)
    : isList(include) && include.some((item) => /compose|stack/.test(JSON.stringify(item)));
}

function servicesOf(stack: unknown, scheduler: Scheduler): Member[] {
  const services = fieldOf(stack, 'services') ?? {};
  if (!isFields(services))
    throw new PlacementError('INVALID_SPEC', '`services` must map names to services.', { path: ['services'] });
  return Object.entries(services).map(([name, object]) => {
    const translate: ForeignFormat['translate'] = (expand, warnings) => {
      const translation = translateStackService(name, object, expand);
      if (!isServiceSkipped(translation?.spec)) warnings.push(...serviceWarnings(object, translation !== undefined));
      return translation ?? (fieldOf(object, 'extends') ? 'takes its image from `extends`' : 'has no image');
    };
    return { object, path: ['services', name], foreign: { scheduler, name: { kind: 'service', name }, translate } };
  });
}

function serviceWarnings(service: unknown, hasImage: boolean): Warning[] {
  if (fieldOf(service, 'extends')) {
    const effect = hasImage ? 'its inherited constraints were not read' : 'it was left as it is';
    return [{ code: 'NOT_PLACED', message: `\`extends\` is not followed, so ${effect}. ${MERGE_FIRST}` }];
  }
  const message = 'It has no image, so it was left as it is. Give it one to have it placed.';
  return hasImage ? [] : [{ code: 'UNCONSTRAINED', message }];
}

/** The live service `shop_web` is `web` in the file of the stack `shop`. */
export function namesInStack(live: readonly unknown[]): NamedObject[] {
  const stackOf = (spec: unknown): string | undefined => textIn(spec, ['Labels', STACK_LABEL]);
  return (live.some(stackOf) ? live.filter(stackOf) : live).flatMap((object) => {
    const namespace = stackOf(object);
    const name = textIn(object, ['Name'])?.slice(namespace ? namespace.length + 1 : 0);
    return name === undefined ? [] : { name: { kind: 'service', name, namespace }, object };
  });
}
