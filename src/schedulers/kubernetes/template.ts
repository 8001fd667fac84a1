import { splitReference } from '../../image/reference.js';
import { fieldOf, textIn } from '../../util/data.js';
import type { Storage } from '../difference.js';

// How the API server stores a pod template: https://github.com/kubernetes/kubernetes/blob/master/pkg/apis/core/v1/defaults.go

/** By a field's name. A `false` or a 0 is here if the server drops it. */
const DEFAULTS: Readonly<Record<string, unknown>> = {
  restartPolicy: 'Always',
  dnsPolicy: 'ClusterFirst',
  schedulerName: 'default-scheduler',
  terminationGracePeriodSeconds: 30,
  terminationMessagePath: '/dev/termination-log',
  terminationMessagePolicy: 'File',
  protocol: 'TCP',
  timeoutSeconds: 1,
  periodSeconds: 10,
  successThreshold: 1,
  failureThreshold: 3,
  scheme: 'HTTP',
  apiVersion: 'v1',
  divisor: '0',
  defaultMode: 0o644,
  expirationSeconds: 3600,
  volumeMode: 'Filesystem',
  initialDelaySeconds: 0,
  hostPort: 0,
  ...Object.fromEntries(
    ['hostNetwork', 'hostPID', 'hostIPC', 'readOnly', 'stdin', 'stdinOnce', 'tty'].map((name) => [name, false]),
  ),
};

export const podStorage: Storage = {
  isDefault(path, value, siblings) {
    // `kubectl rollout restart` adds this, and `kubectl apply` leaves it.
    if (/\.(?:labels|annotations|nodeSelector)\./.test(path)) return path.endsWith('kubectl.kubernetes.io/restartedAt');
    const name = path.slice(path.lastIndexOf('.') + 1);
    if (name === 'imagePullPolicy') return value === defaultPullPolicy(textIn(siblings, ['image']));
    if (name === 'pullPolicy') return value === defaultPullPolicy(textIn(siblings, ['reference']));
    // Each of these two is filled in from the other.
    if (name === 'serviceAccount') return value === fieldOf(siblings, 'serviceAccountName');
    if (name === 'serviceAccountName') return value === fieldOf(siblings, 'serviceAccount');
    return path.endsWith('.httpGet.path') ? value === '/' : value === fieldOf(DEFAULTS, name);
  },
  isStoredAs(path, wanted, live) {
    if (!/\.(?:limits|requests)\.|\.(?:sizeLimit|divisor)$/.test(path)) return false;
    const [first, second] = [quantityOf(wanted), quantityOf(live)];
    return Math.abs(first - second) <= Math.abs(second) * 1e-9;
  },
};

function defaultPullPolicy(image = ''): string {
  const { digest, tag = digest ? '' : 'latest' } = splitReference(image);
  return tag === 'latest' ? 'Always' : 'IfNotPresent';
}

const DECIMAL_SUFFIXES = ['n', 'u', 'm', '', 'k', 'M', 'G', 'T', 'P', 'E'];
const BINARY_SUFFIXES = ['', 'Ki', 'Mi', 'Gi', 'Ti', 'Pi', 'Ei'];

/** The server respells a quantity, as in `500m` for `0.5`. */
function quantityOf(value: unknown): number {
  const [, number = '', suffix = ''] = /^([\d.]+(?:[eE][+-]?\d+)?)([a-zA-Z]{0,2})$/.exec(String(value)) ?? [];
  const scale = suffix.endsWith('i')
    ? 1024 ** BINARY_SUFFIXES.indexOf(suffix)
    : 1000 ** (DECIMAL_SUFFIXES.indexOf(suffix) - DECIMAL_SUFFIXES.indexOf(''));
  return Number.parseFloat(number) * scale;
}
