import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll } from 'vitest';

// The developer's own logins, proxies and engine must never reach a test.
const home = mkdtempSync(join(tmpdir(), 'image-placement-home-'));
for (const name of Object.keys(process.env)) {
  if (/^(DOCKER_|XDG_|REGISTRY_AUTH_FILE$|(HTTPS?|NO|ALL)_PROXY$)/i.test(name))
    Reflect.deleteProperty(process.env, name);
}
process.env.HOME = process.env.USERPROFILE = home;
afterAll(() => rmSync(home, { recursive: true, force: true }));
