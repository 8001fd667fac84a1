import type { ClusterReader } from '../schedulers/cluster.js';
import { kubernetesCluster } from '../schedulers/kubernetes/cluster.js';
import { kubernetes } from '../schedulers/kubernetes/scheduler.js';
import type { Scheduler } from '../schedulers/scheduler.js';
import { swarmCluster } from '../schedulers/swarm/cluster.js';
import { swarm } from '../schedulers/swarm/scheduler.js';
import { isFields } from '../util/data.js';

/** A scheduler, with the means to read its cluster. */
export interface Audited {
  scheduler: Scheduler;
  reader: ClusterReader;
}

const AUDITED_SWARM: Audited = { scheduler: swarm, reader: swarmCluster };
const AUDITED_KUBERNETES: Audited = { scheduler: kubernetes, reader: kubernetesCluster };

/** Says which scheduler an object belongs to. Only Swarm's field names start with a capital. */
export function auditedAs(object: unknown): Audited {
  const isSwarms =
    isFields(object) && ['TaskTemplate', 'Spec', 'ServiceID', 'Description'].some((key) => key in object);
  return isSwarms ? AUDITED_SWARM : AUDITED_KUBERNETES;
}
