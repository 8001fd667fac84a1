import { fileURLToPath } from 'node:url';
import { archiveSource } from 'image-placement';
import { expect, test } from 'vitest';
import { platforms } from './archives.js';

// Release 1.0 wrote this file. Never write it again: people keep their bundles.
const bundle = archiveSource(fileURLToPath(new URL('../fixtures/v1/bundle.tar', import.meta.url)));

test.each([
  [
    'mixed:1',
    'sha256:5e81c9a934e0bfb83471d794e0bcbfa5821200a342e777e6f7d0860b43089353',
    ['linux/amd64', 'linux/arm/v7', 'windows(10.0.17763.6532)/amd64'],
  ],
  ['tool:1', 'sha256:e117b2ff26f18a93a04e36e4c03a97475fd847910f8f1a68691ef875cf25d041', ['linux/amd64']],
  ['pinned:2', 'sha256:fa2208b01df41358e77a92fade4d0948a108b23b457fc73c241d99b2da7d4272', ['linux/riscv64']],
])('a bundle of format 1 still answers for %s', async (name, digest, expected) => {
  for (const image of [`registry.example/sample/${name}`, `registry.example/sample/${name}@${digest}`]) {
    const answer = await bundle.resolve(image);
    expect([answer.digest, platforms(answer)]).toEqual([digest, expected]);
  }
});
