import { generate } from 'selfsigned';

const KEY = { keyType: 'ec', algorithm: 'sha256' } as const;

export interface IssueOptions {
  /** DNS names and IPv4 addresses. */
  names?: string[];
  expired?: boolean;
}

/** A new private CA: `ca` is its certificate, and `issue` signs a `{ cert, key }` for a server or a client. */
export async function createAuthority(name = 'Test CA') {
  const root = await generate([{ name: 'commonName', value: name }], {
    ...KEY,
    extensions: [
      { name: 'basicConstraints', cA: true, critical: true },
      { name: 'keyUsage', keyCertSign: true, critical: true },
    ],
  });
  async function issue({ names = ['127.0.0.1', 'localhost'], expired }: IssueOptions = {}) {
    const pems = await generate([{ name: 'commonName', value: names[0] }], {
      ...KEY,
      ...(expired && { notBeforeDate: new Date('2020-01-01'), notAfterDate: new Date('2020-02-01') }),
      ca: { key: root.private, cert: root.cert },
      extensions: [
        { name: 'basicConstraints', cA: false },
        { name: 'extKeyUsage', serverAuth: true, clientAuth: true },
        {
          name: 'subjectAltName',
          altNames: names.map((value) => (/^[\d.]+$/.test(value) ? { type: 7, ip: value } : { type: 2, value })),
        },
      ],
    });
    return { cert: pems.cert, key: pems.private };
  }
  return { ca: root.cert, issue };
}

async function createCertificates() {
  const { ca, issue } = await createAuthority();
  return { ca, issue, server: await issue(), client: await issue({ names: ['client'] }) };
}

let shared: ReturnType<typeof createCertificates> | undefined;

/** One CA for the test file, with a server certificate for loopback and a client certificate. */
export function certificates() {
  return (shared ??= createCertificates());
}
