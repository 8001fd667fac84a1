import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { dockerCredentials, type DockerCredentialsOptions } from 'image-placement';
import { onTestFinished } from 'vitest';
import { type Storable, toBytes } from '../../src/testing/images.js';

export const base64 = (text: string) => Buffer.from(text).toString('base64');

/** A config with one `auth` entry for each key: `auths({ 'ghcr.io': 'user:password' })`. */
export const auths = (logins: Record<string, string>) => ({
  auths: Object.fromEntries(Object.entries(logins).map(([key, login]) => [key, { auth: base64(login) }])),
});

export const pullSecret = (config: object, name = 'pull') => ({
  type: 'kubernetes.io/dockerconfigjson',
  metadata: { name },
  data: { '.dockerconfigjson': base64(JSON.stringify(config)) },
});

/** A home folder, with its own PATH, that lasts for one test. */
export function createHome() {
  const home = mkdtempSync(join(tmpdir(), 'image-placement-logins-'));
  onTestFinished(() => rmSync(home, { recursive: true, force: true }));
  const path = (name: string) => join(home, name);
  const env: Record<string, string> = {
    HOME: home,
    USERPROFILE: home,
    PATH: path('bin'),
    XDG_RUNTIME_DIR: path('run'),
  };

  function write(name: string, document: Storable, mode?: number) {
    mkdirSync(dirname(path(name)), { recursive: true });
    writeFileSync(path(name), toBytes(document), { mode });
    return path(name);
  }

  return {
    env,
    path,
    write,
    config: (document: Storable) => write('.docker/config.json', document),
    provider: (options?: DockerCredentialsOptions) => dockerCredentials({ env, ...options }),
    /** Installs a credential helper whose script has `key`, `fs` and `answer(Username, Secret)` in scope. */
    helper(name: string, script: string) {
      const log = path(`${name}.log`);
      const program = `#!${process.execPath}
        const fs = require('node:fs');
        const key = fs.readFileSync(0, 'utf8');
        const run = { key, args: process.argv.slice(2), pid: process.pid };
        fs.appendFileSync(${JSON.stringify(log)}, JSON.stringify(run) + '\\n');
        const answer = (Username, Secret) => console.log(JSON.stringify({ ServerURL: key, Username, Secret }));
        ${script}`;
      write(`bin/docker-credential-${name}`, program, 0o755);
      const lines = () => (existsSync(log) ? readFileSync(log, 'utf8').split('\n').filter(Boolean) : []);
      return { runs: () => lines().map((line) => JSON.parse(line)) };
    },
  };
}
