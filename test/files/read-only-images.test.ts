import { placeFile } from 'image-placement';
import { expect, test } from 'vitest';
import { AMD, answer, codes } from '../support/answers.js';

// An image that a file writes with a variable is never edited, though the live copy of it may have a digest.

const PINNED = `app:1@sha256:${'a'.repeat(64)}`;
const sources = [{ name: 'fixed', resolve: async () => answer(AMD) }];
const service = (Image: string) => ({ Name: 'web', TaskTemplate: { ContainerSpec: { Image } } });
const job = (image: string) => ({
  apiVersion: 'batch/v1',
  kind: 'Job',
  metadata: { name: 'once' },
  spec: { template: { spec: { containers: [{ name: 'main', image }] } } },
});
const place = (object: object, options: object) =>
  placeFile(JSON.stringify(object), { sources, env: { IMAGE: 'app:1' }, ...options });

test('a service that Docker pinned counts as running that image, so its tasks are moved off unfit nodes', async () => {
  const { text } = await place(service('${IMAGE}'), { previous: service(PINNED) });
  const placed = JSON.parse(text);
  expect(placed.TaskTemplate.Placement.Constraints).toContain('node.platform.arch==x86_64');
  const live = JSON.parse(text.replace('${IMAGE}', PINNED));
  expect((await place(placed, { previous: live })).changed).toBe(false);
});

test.each([{}, { repin: true }])('a Job that exists keeps its placement and its name: %j', async (options) => {
  const placed = await place(job('${IMAGE}'), { previous: job(PINNED), ...options });
  expect([placed.results[0].spec, codes(placed)]).toEqual([job('app:1'), ['PLACEMENT_IMMUTABLE']]);
});

test('a Job that exists warns of a digest that cannot be removed', async () => {
  const placed = await place(job('${IMAGE}'), { previous: job(PINNED), pin: 'remove', env: { IMAGE: PINNED } });
  expect(codes(placed)).toContain('PIN_NEEDS_REGISTRY');
});
