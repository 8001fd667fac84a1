const NO_VARIABLES = {};

/**
 * Runs `work` with an empty `process.env`. The `yaml` package prints each token if LOG_TOKENS or LOG_STREAM is set, which
 * would show a file's secrets, and looking those up takes a sixth of its time. `work` must be synchronous, so that no
 * other code sees the empty environment.
 */
export function withoutEnvironment<T>(work: () => T): T {
  const { env } = process;
  Reflect.set(process, 'env', NO_VARIABLES);
  try {
    return work();
  } finally {
    Reflect.set(process, 'env', env);
  }
}
