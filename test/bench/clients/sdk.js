import { RegistryClient } from '../../../dist/index.js';
import { referenceOf, times } from '../workload.js';

export function resolveAll(host, count, concurrency) {
  const client = new RegistryClient({ concurrency });
  return Promise.all(times(count, (number) => client.resolve(referenceOf(host, number))));
}
