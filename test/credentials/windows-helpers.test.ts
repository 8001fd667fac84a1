import { describe, expect, onTestFinished, test } from 'vitest';
import { createHome } from '../support/logins.js';

// These run on Linux or macOS, where a script stands in for cmd.exe and shows how it was called.
describe.skipIf(process.platform === 'win32')('on Windows', () => {
  function setUp(folder: string, files: string[], PATHEXT = '.COM;.EXE;.BAT;.CMD;.VBS') {
    const { platform } = process;
    Object.defineProperty(process, 'platform', { value: 'win32' });
    onTestFinished(() => void Object.defineProperty(process, 'platform', { value: platform }));
    const home = createHome();
    const script = (answer: string) =>
      `#!${process.execPath}\nconsole.log(JSON.stringify({ Username: 'u', Secret: ${answer} }))`;
    for (const file of files) home.write(`${folder}/${file}`, script(JSON.stringify(file)), 0o755);
    const call =
      "JSON.stringify([process.argv.slice(2), process.env.IMAGE_PLACEMENT_HELPER, require('fs').readFileSync(0, 'utf8')])";
    const ComSpec = home.write('cmd.exe', script(call), 0o755);
    home.config({ credsStore: 'gcloud' });
    const provider = home.provider({ env: { ...home.env, PATH: home.path(folder), PATHEXT, ComSpec } });
    return { home, ask: async () => ((await provider({ registry: 'gcr.io', repository: 'app' }))[0] as any).password };
  }

  test('a .cmd helper is run by cmd.exe, with neither its path nor the registry in the command', async () => {
    const folder = 'R&D %PATH% (x86)';
    const { home, ask } = setUp(folder, ['docker-credential-gcloud', 'docker-credential-gcloud.cmd']);
    expect(JSON.parse(await ask())).toEqual([
      ['/d', '/v:off', '/s', '/c', '""%IMAGE_PLACEMENT_HELPER%" get"'],
      home.path(`${folder}/docker-credential-gcloud.cmd`),
      'gcr.io',
    ]);
  });

  test('PATHEXT gives the order, and a program needs no shell', async () => {
    expect(await setUp('bin', ['docker-credential-gcloud.cmd', 'docker-credential-gcloud.exe']).ask()).toMatch(
      /\.exe$/,
    );
  });

  test('a script that needs another host, such as .vbs, is no helper', async () => {
    await expect(setUp('bin', ['docker-credential-gcloud.vbs']).ask()).rejects.toThrow('not a program on PATH');
  });
});
