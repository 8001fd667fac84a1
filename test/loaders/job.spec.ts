import { deepStrictEqual } from 'node:assert';
import { readFileSync } from 'node:fs';
import { outcome } from './job';

// Like toStrictEqual in Jest 29, this also fails for an object that was made outside Jest's sandbox.
test('the job', async () => {
  deepStrictEqual(await outcome, JSON.parse(readFileSync('expected.json', 'utf8')));
}, 60_000);
