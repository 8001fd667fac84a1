import { spawnSync } from 'node:child_process';
import { appendFileSync, cpSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { beforeAll, expect, test } from 'vitest';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

const BREACHES = [
  ['placement/plan.ts', "import '../api/save-bundle.js';", 'layer-placement'],
  ['placement/pin.ts', "void import('node:fs');", 'no-io-module'],
  ['nodes/report.ts', "import '../util/disk.js';", 'no-io-file'],
  ['image/manifest.ts', "void import('../sources/registry/client.js');", 'layer-image'],
  ['placement/fleet.ts', "import type {} from './plan.js';", 'no-circle'],
  ['schedulers/swarm/read.ts', "import '../kubernetes/pod.js';", 'schedulers-do-not-know-each-other'],
  ['schedulers/pipeline.ts', "import './swarm/service.js';", 'the-pipeline-knows-no-scheduler'],
  ['http/connect.ts', "import 'node:fs/promises';", 'http-reads-no-file'],
  ['index.ts', "import './webhook/review.js';", 'main-loads-no-webhook'],
  ['util/text.ts', "import '../image/reference.js';", 'layer-util'],
];

let violations: { from: string; cycle?: { name: string }[]; rule: { name: string } }[];

beforeAll(() => {
  const copy = mkdtempSync(join(tmpdir(), 'image-placement-lint-'));
  for (const name of ['src', 'package.json', '.dependency-cruiser.js']) {
    cpSync(join(ROOT, name), join(copy, name), { recursive: true });
  }
  symlinkSync(join(ROOT, 'node_modules'), join(copy, 'node_modules'), 'junction');
  for (const [file, line] of BREACHES) appendFileSync(join(copy, 'src', file), line);
  const linter = join(ROOT, 'node_modules/dependency-cruiser/bin/dependency-cruise.mjs');
  const { stdout } = spawnSync(process.execPath, [linter, 'src', '-T', 'json'], { cwd: copy, maxBuffer: 2 ** 26 });
  violations = JSON.parse(String(stdout)).summary.violations;
  return () => rmSync(copy, { recursive: true });
}, 120_000);

test.each(BREACHES)('lint fails if %s has %s', (file, _, rule) => {
  const files = violations
    .filter((violation) => violation.rule.name === rule)
    .flatMap(({ from, cycle = [] }) => [from, ...cycle.map(({ name }) => name)]);
  expect(files).toContain(`src/${file}`);
});
