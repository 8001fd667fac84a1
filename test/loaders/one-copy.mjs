// Fails unless `import` and `require` give the very same exports.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';

const require = createRequire(import.meta.url);

for (const entryPoint of ['image-placement', 'image-placement/testing', 'image-placement/webhook']) {
  const imported = await import(entryPoint);
  const required = require(entryPoint);
  assert.deepEqual(Object.keys(required).sort(), Object.keys(imported).sort());
  for (const name of Object.keys(imported)) assert.ok(required[name] === imported[name], `${name} is there twice`);
}
