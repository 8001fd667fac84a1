// A worker with no engine behind it, for the platforms that cannot be run here, Windows above all. It joins with the
// swarm's token and describes itself over swarmkit's gRPC API, so the real manager schedules it like any other node.
// Its tasks stay `assigned`. Field numbers are those of swarmkit's api/ca.proto, dispatcher.proto and types.proto.
import { once } from 'node:events';
import { connect, type ClientHttp2Session } from 'node:http2';
import { createCertificate } from './certificates.js';
import { run, until } from './processes.js';

function varint(value: number): number[] {
  return value < 128 ? [value] : [(value & 127) | 128, ...varint(value >> 7)];
}

/** Encodes one protobuf field that holds a string, or a message made of further fields. */
function field(number: number, ...parts: (string | Buffer)[]) {
  const value = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.from([(number << 3) | 2, ...varint(value.length)]), value]);
}

/** Sends one message, and gives the first part of the reply as text. The stream stays open. */
function call(session: ClientHttp2Session, method: string, message: Buffer) {
  const frameHeader = Buffer.alloc(5);
  frameHeader.writeUInt32BE(message.length, 1);
  const stream = session.request({
    ':method': 'POST',
    ':path': `/docker.swarmkit.v1.${method}`,
    'content-type': 'application/grpc',
    te: 'trailers',
  });
  stream.end(Buffer.concat([frameHeader, message]));
  return new Promise<string>((resolve, reject) => {
    let status = 'no reply';
    stream.on('response', (headers) => (status = String(headers['grpc-message'] ?? status)));
    stream.on('data', (chunk: Buffer) => {
      resolve(chunk.toString('latin1'));
    });
    stream.on('error', reject).on('close', () => {
      reject(new Error(`${method}: ${status}`));
    });
  });
}

export interface SwarmAccess {
  address: string;
  token: string;
  /** The swarm's root certificate. */
  ca: string;
}

async function dial({ address, ca }: SwarmAccess, identity?: { cert: string; key: string }) {
  const session = connect(`https://${address}`, { ca, servername: 'swarm-manager', ...identity });
  await once(session, 'connect');
  // The manager is killed at the end of a test file, which resets the connection.
  return session.on('error', () => undefined);
}

export interface StandIn {
  name: string;
  os: string;
  architecture: string;
}

/** Gets a node certificate, which is enough to be listed, with no description, among the swarm's nodes. */
export async function enrol(access: SwarmAccess) {
  const { key, keyFile } = await createCertificate('node');
  const request = await run('openssl', ['req', '-new', '-key', keyFile, '-subj', '/CN=node']);
  const session = await dial(access);
  const issued = await call(
    session,
    'NodeCA/IssueNodeCertificate',
    Buffer.concat([field(2, request), field(3, access.token)]),
  );
  const id = await until('a node id', () => /[a-z0-9]{25}/.exec(issued)?.[0]);
  const cert = await until('a node certificate', async () => {
    const status = await call(session, 'NodeCA/NodeCertificateStatus', field(1, id));
    return /-----BEGIN CERTIFICATE-----.*-----END CERTIFICATE-----/s.exec(status)?.[0];
  });
  session.destroy();
  return { id, cert, key };
}

/** Joins a stand-in. It sends no heartbeat, so it is ready for three of the swarm's heartbeat periods. */
export async function joinStandIn(access: SwarmAccess, { name, os, architecture }: StandIn) {
  const { id, cert, key } = await enrol(access);
  const session = await dial(access, { cert, key });
  const platform = field(2, field(1, architecture), field(2, os));
  const overlayPlugin = field(3, field(1, 'Network'), field(2, 'overlay'));
  const [resources, engine] = [field(3), field(4, field(1, 'stand-in'), overlayPlugin)];
  await call(session, 'Dispatcher/Session', field(1, field(1, name), platform, resources, engine));
  return {
    id,
    stop() {
      session.destroy();
    },
  };
}
