import { strictEqual } from 'node:assert';
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { gunzipSync } from 'node:zlib';
import { stringify } from 'yaml';
import { medianOf, mib, ms, ratio, worstOf } from '../report.js';
import { deployment, storedPod } from '../specs.js';
import { referenceOf, times } from '../workload.js';

const COMMAND = fileURLToPath(new URL('../../../dist/cli/main.js', import.meta.url));
const [DEPLOYMENTS, PODS] = [20, 5000];
const yaml = (value) => stringify(value, { aliasDuplicateObjects: false, indentSeq: false });

function definitions(samples) {
  const names = readdirSync(join(samples, 'operators')).filter((name) => name.endsWith('.crd.yaml.gz'));
  return names.map((name) => gunzipSync(readFileSync(join(samples, 'operators', name))).toString());
}

export function trials({ folder, hosts }) {
  if (spawnSync('yq', ['--version']).status !== 0) {
    console.error('The case "files" needs yq. Put it on PATH, or install micromamba.');
    process.exit(1);
  }
  const samples = process.env.IMAGE_PLACEMENT_SAMPLES;
  if (!samples) console.error('IMAGE_PLACEMENT_SAMPLES is not set, so the rows on CRDs are left out.');
  const image = (at) => referenceOf(hosts.http2, at % DEPLOYMENTS);
  const named = (at) => ({ ...deployment(image(at)), metadata: { name: `web-${at}` } });
  const list = { apiVersion: 'v1', kind: 'List', items: times(PODS, (at) => storedPod(image(at), at)) };
  const [install, inYaml] = ['install.yaml', 'list.yaml'].map((name) => join(folder, name));
  if (samples)
    writeFileSync(install, [...definitions(samples), ...times(DEPLOYMENTS, (at) => yaml(named(at)))].join('\n---\n'));
  writeFileSync(inYaml, yaml(list));

  const ours = (path, count) => ({
    path,
    count,
    mark: 'kubernetes.io/os\n',
    run: [process.execPath, COMMAND, 'place'],
  });
  const yq = (path, count, field) => ({ path, count, mark: 'placed: by-yq', run: ['yq', `${field}.placed = "by-yq"`] });
  const onInstall = [
    ours(install, DEPLOYMENTS),
    yq(install, DEPLOYMENTS, '(select(.kind == "Deployment") | .spec.template.spec)'),
  ];
  return [
    { args: ours(inYaml, PODS), maxRounds: 3 },
    { args: yq(inYaml, PODS, '.items[].spec'), maxRounds: 3 },
    ...(samples ? onInstall.map((args) => ({ args })) : []),
  ];
}

/** The kernel keeps a process's peak, but only while the process lives. */
function peakOf(pid) {
  try {
    return 1024 * Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]);
  } catch {
    return 0;
  }
}

export async function measure({ path, count, mark, run: [program, ...args] }) {
  const output = openSync(`${path}.out`, 'w');
  const start = performance.now();
  const child = spawn(program, [...args, path], { stdio: ['ignore', output, 'ignore'] });
  let peak = 0;
  const timer = setInterval(() => (peak = Math.max(peak, peakOf(child.pid))), 10);
  const [code] = await once(child, 'exit');
  const elapsed = performance.now() - start;
  clearInterval(timer);
  closeSync(output);
  strictEqual(code, 0);
  strictEqual(readFileSync(`${path}.out`, 'utf8').split(mark).length - 1, count);
  return { ms: elapsed, peak };
}

const size = ({ args }) => mib(statSync(args.path).size);
const against = (a, b) => `${ms(medianOf(a))} against ${ms(medianOf(b))}`;

function installRows(install, yqInstall) {
  const installSpeed = medianOf(yqInstall) / medianOf(install);
  const [peak, yqPeak] = [worstOf(install, 'peak'), worstOf(yqInstall, 'peak')];
  return [
    [
      `The command on 6 CRDs and 20 Deployments, ${size(install)}`,
      'Faster than yq',
      `${ratio(installSpeed)} as fast: ${against(install, yqInstall)}`,
      installSpeed > 1,
    ],
    [
      'The same, peak memory',
      'Under 2x that of yq',
      `${ratio(peak / yqPeak)}: ${mib(peak)} against ${mib(yqPeak)}`,
      peak < 2 * yqPeak,
    ],
  ];
}

export function rows([list, yqList, install, yqInstall]) {
  const listSpeed = medianOf(yqList) / medianOf(list);
  return [
    ...(install ? installRows(install, yqInstall) : []),
    [
      `The command on a \`List\` of 5,000 pods in YAML, ${size(list)}`,
      'No slower than yq',
      `${ratio(listSpeed)} as fast: ${against(list, yqList)}; ${mib(worstOf(list, 'peak'))} against ${mib(worstOf(yqList, 'peak'))}`,
      listSpeed >= 1,
    ],
  ];
}
