import { type Fields, getIn, isFields, keysOf } from '../../util/data.js';
import type { Kind, Scheduler } from '../scheduler.js';
import { swarmClusterReader } from './cluster.js';
import { serviceUpdates, stackUpdates } from './live.js';
import { swarmNodeFilter } from './node-filter.js';
import { findServices, isServiceSkipped, readServiceUnit, type ServiceReading, type ServiceUnit } from './read.js';
import { serviceHistory } from './record.js';
import { inAnyCase } from './service.js';
import { fallbackConstraints, type SwarmSettings } from './settings.js';
import { isStackFile, namesInStack, stackFileKind } from './stack-file.js';
import { constraintRestrictions } from './user-constraints.js';
import { writeService } from './write.js';

export const swarm: Scheduler<ServiceUnit, ServiceReading, SwarmSettings> = {
  name: 'Swarm',
  recognise,
  identify: (spec) => ({ kind: 'service', name: getIn(spec, ['Name']) }),
  files: {
    titles: ['a stack file (with `services`)', 'a Swarm service (with `TaskTemplate`)'],
    mayMatch: /\b(?:services|include|TaskTemplate)["']?\s*:/i,
    mustMatch: /^\s*"?TaskTemplate"?\s*:|^services:/m,
  },
  cluster: swarmClusterReader,
  defaultPin: 'live',
  pinsShortNames: true,
  localBuildAdvice: 'For a local build that was never pushed, pass `cluster`.',
  fallbackField: 'constraints',
  find: findServices,
  isSkipped: isServiceSkipped,
  read: readServiceUnit,
  recorded: ({ record }) => serviceHistory(record),
  fallbackRestrictions: (rules, { buildLabel }) => constraintRestrictions(fallbackConstraints(rules), buildLabel),
  write: writeService,
  updates: serviceUpdates,
  nodeFilter: swarmNodeFilter,
};

/** For the services of a stack file, which can carry constraints but no `Platforms`. */
const swarmStack: typeof swarm = {
  ...swarm,
  files: { ...swarm.files, namesOf: namesInStack },
  // `docker stack deploy` pins each image itself.
  defaultPin: false,
  updates: stackUpdates,
  write: (reading, plan, previous) => writeService(reading, plan, previous, { constraintsOnly: true }),
};

const SERVICE: Kind = { advice: 'a Swarm service. Use `placeService`', role: 'spec', isPlacedInFolder: () => true };
const SERVICE_WITHOUT_TASKS: Kind = { ...SERVICE, isGuess: true };
const SERVICE_KEYS = ['Name', 'Labels', 'Mode', 'UpdateConfig', 'RollbackConfig', 'Networks', 'EndpointSpec'];

const INSPECTED_SERVICE: Kind = {
  ...SERVICE,
  advice: 'a whole Swarm service, as inspected. Pass its `Spec` to `placeService`',
  role: 'live',
  members: (service) => [{ object: getIn(service, ['Spec']), path: ['Spec'] }],
  pastSpec: (service) => getIn(service, ['PreviousSpec']),
};
const NODE_OR_TASK: Kind = { advice: 'a Swarm node, task or other object, not the spec of a service', role: 'live' };
const PART_OF_NODE_OR_TASK: Kind = { ...NODE_OR_TASK, isGuess: true };
const STACK_FILE = stackFileKind(swarmStack);

function recognise(value: unknown): Kind | undefined {
  if (!isFields(value)) return undefined;
  if (hasTaskTemplate(value)) return SERVICE;
  if (isFields(value.Spec)) return hasTaskTemplate(value.Spec) ? INSPECTED_SERVICE : NODE_OR_TASK;
  if (isStackFile(value)) return STACK_FILE;
  if ('Description' in value || 'ServiceID' in value) return PART_OF_NODE_OR_TASK;
  return keysOf(value).every((key) => SERVICE_KEYS.includes(key)) ? SERVICE_WITHOUT_TASKS : undefined;
}

/** Docker takes a field in any case. Other formats have a `taskTemplate` too, so that counts only with a container in it. */
function hasTaskTemplate(spec: Fields): boolean {
  const template = inAnyCase(spec, 'TaskTemplate');
  return 'TaskTemplate' in spec || ['ContainerSpec', 'PluginSpec'].some((name) => inAnyCase(template, name));
}
