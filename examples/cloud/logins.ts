// Logins from a cloud's SDK, as providers. Each answers only for the host that you name, so that an image's name
// cannot send your token to someone else's registry.
import type { ECR } from '@aws-sdk/client-ecr';
import type { TokenCredential } from '@azure/core-auth';
import type { GoogleAuth } from 'google-auth-library';
import type { Credential, CredentialProvider } from 'image-placement';

/** `ecrLogin('123456789012.dkr.ecr.eu-west-1.amazonaws.com', new ECR({ region: 'eu-west-1' }))` */
export function ecrLogin(host: string, ecr: Pick<ECR, 'getAuthorizationToken'>): CredentialProvider {
  return forHost(host, async () => {
    const { authorizationData } = await ecr.getAuthorizationToken({});
    const login = Buffer.from(authorizationData?.[0]?.authorizationToken ?? '', 'base64').toString();
    return { username: 'AWS', password: login.replace(/^AWS:/, '') };
  });
}

/** `googleLogin('europe-docker.pkg.dev', new GoogleAuth({ scopes: 'https://www.googleapis.com/auth/cloud-platform' }))` */
export function googleLogin(host: string, auth: Pick<GoogleAuth, 'getAccessToken'>): CredentialProvider {
  return forHost(host, async () => ({ username: 'oauth2accesstoken', password: (await auth.getAccessToken()) ?? '' }));
}

/** `azureLogin('team.azurecr.io', new DefaultAzureCredential())` */
export function azureLogin(host: string, credential: TokenCredential): CredentialProvider {
  return forHost(host, async () => {
    const access = await credential.getToken('https://containerregistry.azure.net/.default');
    const body = new URLSearchParams({ grant_type: 'access_token', service: host, access_token: access?.token ?? '' });
    const signal = AbortSignal.timeout(10_000);
    const response = await fetch(`https://${host}/oauth2/exchange`, {
      method: 'POST',
      body,
      redirect: 'error',
      signal,
    });
    if (!response.ok) throw Object.assign(new Error('The token was refused.'), { code: `HTTP ${response.status}` });
    return { identityToken: ((await response.json()) as { refresh_token: string }).refresh_token };
  });
}

/** A provider is asked for each image, so the login is kept. After a refusal, `maxAgeMs` asks for a new one. */
function forHost(host: string, getLogin: () => Promise<Credential>): CredentialProvider {
  let kept: { login: Promise<Credential>; at: number } | undefined;
  return async ({ registry, maxAgeMs = 60 * 60_000 }) => {
    if (registry !== host) return [];
    if (!kept || Date.now() - kept.at > maxAgeMs) {
      kept = { login: getLogin(), at: Date.now() };
      kept.login.catch(() => (kept = undefined));
    }
    return [await kept.login];
  };
}
