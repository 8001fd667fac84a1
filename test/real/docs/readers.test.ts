// Asks kubectl and Docker for the values that the tests of files expect, and has them read what we write.
import { placeFile } from 'image-placement';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { VARIABLE_FORMS, VARIABLES } from '../../files/docker-variables.js';
import { LENIENT_FORMS, podWith, stackWith } from '../../files/lenient-forms.js';
import { run, sideProgram } from '../support/processes.js';
import { stackOf } from './inputs.js';
import { makeProject } from './project.js';

const place = async (text: string) =>
  (await placeFile(text, { sources: [], overrides: { app: ['linux/arm64'] } })).text;
const dockerReads = async (input: string) =>
  parse(await run(sideProgram('docker'), ['stack', 'config', '-c', '-'], { input, env: VARIABLES })).services.a;

test.each(LENIENT_FORMS)('kubectl and Docker read %s, once it is placed', async (_, lines, value) => {
  const args = ['patch', '--local', '-f', '-', '--type', 'merge', '-p', '{}', '-o', 'json'];
  const { spec } = JSON.parse(await run('kubectl', args, { input: await place(podWith(lines, 'app')) }));
  expect([spec.containers[0].args, JSON.stringify(spec.affinity)]).toEqual([value, expect.stringContaining('arm64')]);

  const { command, hostname, deploy } = await dockerReads(await place(stackWith(lines, 'app')));
  expect([command ?? hostname, deploy.placement.constraints]).toEqual([
    value,
    expect.arrayContaining(['node.platform.arch==aarch64']),
  ]);
});

test.each(VARIABLE_FORMS)('Docker reads %s, which Compose takes for %s, as %s', async (written, _, image) => {
  const reading = dockerReads(stackOf({ a: written }));
  if (image === undefined) await expect(reading).rejects.toThrow(/invalid interpolation format/);
  else expect((await reading).image).toBe(image);
});

const PLACE = "image-placement place --offline --override 'app=linux/arm64'";

test('--write refuses a file that is mounted by itself, and puts the others back', async () => {
  const text = stackOf({ a: 'app' });
  const { attempt, read } = makeProject({ 'deploy/a.yml': text, 'deploy/b.yml': '', 'host.yml': text });
  const { stderr } = await attempt(`unshare --mount sh -c "mount --bind host.yml deploy/b.yml && ${PLACE} -w deploy"`);
  expect(stderr).toContain('Cannot write deploy/b.yml: it is mounted by itself');
  expect([read('deploy/a.yml'), read('host.yml')]).toEqual([text, text]);
});

test('a full disk fails the command, with the cause', async () => {
  const services = Object.fromEntries(Array.from({ length: 100 }, (_, at) => [`s${at}`, 'app']));
  const { attempt } = makeProject({ 'a.yml': stackOf(services), 'small/keep': '' });
  const script = `unshare --mount sh -c "mount -t tmpfs -o size=16k lab small && ${PLACE} a.yml > small/out.yml"`;
  expect(await attempt(script)).toMatchObject({ failures: 1, stderr: expect.stringContaining('no space left') });
});
