import { parseReference, staticCredentials } from 'image-placement';
import { expect, test } from 'vitest';
import { dump, failure } from '../support/outcomes.js';

const login = { username: 'ci', password: 'hunter2' };

test('gives a login only to its own host, port and namespace', () => {
  const provider = staticCredentials({
    'reg.example': login,
    'reg.example/team': { identityToken: 'team' },
    'reg.example:5000': { registryToken: 'port' },
    'https://index.docker.io/v1/': { registryToken: 'hub' },
  });
  const ask = (image: string) => provider(parseReference(image));
  expect(ask('reg.example/team/app')).toEqual([{ identityToken: 'team' }, login]);
  expect(ask('reg.example/team-b/app')).toEqual([login]);
  expect(ask('reg.example:5000/app')).toEqual([{ registryToken: 'port' }]);
  expect(ask('nginx')).toEqual([{ registryToken: 'hub' }]);
  expect(ask('a.reg.example/app')).toEqual([]);
  expect(dump(provider)).not.toContain('hunter2');
});

test.each<[any, RegExp]>([
  [undefined, /plain object/],
  [new Map([['reg.example', login]]), /plain object/],
  [{ 'reg.example': login, 'https://ci:hunter2@reg.example': login }, /Key 2/],
  [{ 'reg.example': { user: 'ci', password: 'hunter2' } }, /reg.example needs `username`/],
  [{ 'reg.example': 'ci:hunter2' }, /reg.example needs `username`/],
  [{ 'reg.example': { identityToken: '' } }, /`identityToken`/],
])('refuses bad input without showing it: %#', async (logins, problem) => {
  const error = await failure(Promise.resolve(logins).then(staticCredentials));
  expect(error).toMatchObject({ code: 'INVALID_OPTION', message: expect.stringMatching(problem) });
  expect(dump(error)).not.toContain('hunter2');
});
