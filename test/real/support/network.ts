import { once } from 'node:events';
import { connect } from 'node:net';
import { run } from './processes.js';

/** Gives this namespace an address that is not loopback, from the range that RFC 5737 keeps for documentation. */
export async function addRemoteAddress(lastOctet: number) {
  const address = `192.0.2.${String(lastOctet)}`;
  await run('ip', ['address', 'replace', `${address}/32`, 'dev', 'lo']);
  return address;
}

export async function acceptsConnections(address: string, port: number) {
  const socket = connect(port, address);
  await once(socket, 'connect');
  socket.destroy();
}
