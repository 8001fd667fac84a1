import type { Scheduler } from '../scheduler.js';
import { swarmNodeFilter } from './node-filter.js';
import { findServices, isServiceSkipped, readServiceUnit, type ServiceReading, type ServiceUnit } from './read.js';
import { serviceHistory } from './record.js';
import { fallbackConstraints, readServiceSettings, type ServiceSettings } from './settings.js';
import { constraintRestrictions } from './user-constraints.js';
import { writeService } from './write.js';

export const swarm: Scheduler<ServiceUnit, ServiceReading, ServiceSettings> = {
  readSettings: readServiceSettings,
  find: findServices,
  isSkipped: isServiceSkipped,
  read: readServiceUnit,
  recorded: ({ record }) => serviceHistory(record),
  fallbackRestrictions: (rules, { buildLabel }) => constraintRestrictions(fallbackConstraints(rules), buildLabel),
  write: writeService,
  nodeFilter: swarmNodeFilter,
};

/** For the services of a stack file, which can carry constraints but no `Platforms`. */
export const swarmStack: typeof swarm = {
  ...swarm,
  write: (reading, plan, previous) => writeService(reading, plan, previous, { constraintsOnly: true }),
};
