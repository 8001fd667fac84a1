import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { run, scratchDirectory } from './processes.js';

/** Gives this namespace an address that is not loopback, from the range that RFC 5737 keeps for documentation. */
export async function addRemoteAddress(lastOctet: number) {
  const address = `192.0.2.${String(lastOctet)}`;
  await run('ip', ['address', 'replace', `${address}/32`, 'dev', 'lo']);
  return address;
}

/** Makes `names` resolve to `address` in this mount namespace. Gives the function that undoes it. */
export async function addHostNames(address: string, names: string[]) {
  const file = join(scratchDirectory('hosts'), 'hosts');
  await writeFile(file, `${await readFile('/etc/hosts', 'utf8')}\n${address} ${names.join(' ')}\n`);
  await run('mount', ['--bind', file, '/etc/hosts']);
  return () => run('umount', ['/etc/hosts']);
}

export async function acceptsConnections(address: string, port: number) {
  const socket = connect(port, address);
  await once(socket, 'connect');
  socket.destroy();
}
