import { X509Certificate } from 'node:crypto';

/** What is needed for TLS with one host, as PEM. */
export interface Certificates {
  /** Authorities to trust as well as the default ones. */
  ca?: readonly string[] | undefined;
  cert?: string | undefined;
  key?: string | undefined;
}

/** The certificates in a PEM or DER file, as PEM. Empty if there are none, or one is damaged. */
export function readCertificates(input: string | Uint8Array): string[] {
  const blocks = pemText(input).match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [input];
  try {
    return blocks.map((block) => new X509Certificate(block).toString());
  } catch {
    return [];
  }
}

/** Keeps only printable ASCII and line breaks. That reads PEM in any encoding, including UTF-16. */
export function pemText(input: string | Uint8Array): string {
  return Buffer.from(input)
    .toString('latin1')
    .replace(/[^\t\n\r -~]/g, '')
    .replace(/\r\n?/g, '\n');
}

/** The text of a PEM private key, or `''` if the input holds none. */
export function readPrivateKey(input: string | Uint8Array): string {
  const text = pemText(input);
  return text.includes('PRIVATE KEY-----') ? text : '';
}
