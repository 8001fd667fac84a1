import { strictEqual } from 'node:assert';
import { execFile } from 'node:child_process';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { resolveImages } from '../../../dist/index.js';
import { atDistance, ROUND_TRIP_MS } from '../distance.js';
import { medianOf, ms } from '../report.js';
import { buildImage, checkAnswer, PRIVATE, sha256 } from '../workload.js';

const SERVERS = { http2: 'HTTP/2', http1: 'HTTP/1.1' };
/** The time that a longer distance adds gives the number of round trips, without the time spent computing. */
const FARTHER_MS = 300;

export function trials({ folder, hosts }) {
  return Object.keys(SERVERS).flatMap((server) =>
    ['sdk', 'crane'].flatMap((client) =>
      [ROUND_TRIP_MS, FARTHER_MS].map((roundTripMs) => ({
        args: { client, folder, roundTripMs, near: hosts.undelayed[server] },
      })),
    ),
  );
}

async function sdk(image) {
  const answer = (await resolveImages([image])).get(image);
  checkAnswer(answer, PRIVATE.number);
  strictEqual(answer.manifests.filter(({ present }) => present).length, 3);
}

/** No command of crane's asks about three entries in one process. This one asks about one, which is less work than ours. */
async function crane(image) {
  const args = ['manifest', '--platform', 'linux/amd64', image];
  const { stdout } = await promisify(execFile)('crane', args, { encoding: 'buffer' });
  strictEqual(sha256(stdout), buildImage(PRIVATE.number).children[0].manifest.descriptor.digest);
}

export async function measure({ client, folder, roundTripMs, near }) {
  const { host, elapsedMs } = await atDistance(near, roundTripMs);
  process.env.DOCKER_CONFIG = mkdtempSync(join(folder, 'docker-'));
  const config = { auths: { [host]: { auth: PRIVATE.auth } } };
  writeFileSync(join(process.env.DOCKER_CONFIG, 'config.json'), JSON.stringify(config));
  await { sdk, crane }[client](`${host}/${PRIVATE.repository}:${PRIVATE.tag}`);
  return { ms: elapsedMs() };
}

export function rows(trials) {
  return Object.values(SERVERS).map((server, at) => {
    const [ours, oursFarther, theirs, theirsFarther] = trials.slice(4 * at).map((trial) => medianOf(trial));
    const trips = (near, far) => Math.round((far - near) / (FARTHER_MS - ROUND_TRIP_MS));
    const [ourTrips, theirTrips] = [trips(ours, oursFarther), trips(theirs, theirsFarther)];
    // Over HTTP/1.1 each further entry would cost crane a round trip too, since one connection carries one request.
    const forOtherEntries = server === SERVERS.http1 ? 2 : 0;
    return [
      `One private image, cold, ${ROUND_TRIP_MS} ms away, ${server}`,
      `No more round trips than crane${forOtherEntries ? ', and one for each further entry' : ''}`,
      `${ourTrips} round trips against ${theirTrips}: ${ms(ours)} against ${ms(theirs)}`,
      ourTrips <= theirTrips + forOtherEntries,
    ];
  });
}
