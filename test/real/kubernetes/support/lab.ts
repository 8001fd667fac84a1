import { startTestRegistry } from 'image-placement/testing';
import { afterAll, beforeAll } from 'vitest';
import { startCluster } from './cluster.js';
import { schedulerProbe } from './scheduler.js';

async function startLab(...settings: Parameters<typeof startCluster>) {
  const cluster = await startCluster(...settings);
  const registry = await startTestRegistry();
  let images = 0;
  return {
    ...cluster,
    ...schedulerProbe(cluster.api),
    registry,
    /** Pushes a new image, an index for a list of platforms or else a single manifest, and gives its full name. */
    async push(platforms: string | string[]) {
      const name = `team/image-${++images}:1`;
      await registry.push(name, platforms);
      return `${registry.host}/${name}`;
    },
    stop: () => Promise.all([cluster.stop(), registry.close()]),
  };
}

/** A cluster and a registry for the tests of one file. The result is filled in before the first test. */
export function useLab(...settings: Parameters<typeof startCluster>) {
  const lab = {} as Awaited<ReturnType<typeof startLab>>;
  beforeAll(async () => void Object.assign(lab, await startLab(...settings)));
  afterAll(() => lab.stop?.());
  return lab;
}
