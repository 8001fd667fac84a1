import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { deadHost } from '../support/server.js';

// Only Linux answers on every address of 127.0.0.0/8.
test.runIf(process.platform === 'linux')('a client forgets most of the hosts that it has met', async () => {
  const [, port] = (await deadHost()).split(':');
  const script = `
    import { RegistryClient } from ${JSON.stringify(new URL('../../dist/index.js', import.meta.url))};
    import { queryObjects } from 'node:v8';
    const client = new RegistryClient({ credentials: [], retries: 0, hosts: { '*': { plainHttp: true } } });
    const hosts = Array.from({ length: 1000 }, (_, at) => '127.1.' + (at >> 7) + '.' + ((at & 127) + 1) + ':${port}');
    await Promise.all(hosts.map((host) => client.resolve(host + '/app').catch(() => {})));
    await new Promise((resolve) => setTimeout(resolve, 100));
    const open = queryObjects(URL);
    await client.close();
    console.log(JSON.stringify([open, queryObjects(URL), client.name]));`;
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', script]);
  // Each host that the client remembers holds its URL.
  const [open, closed] = JSON.parse(stdout);
  expect(open).toBeGreaterThan(0);
  expect(open).toBeLessThan(300);
  expect(closed).toBeLessThan(30);
});
