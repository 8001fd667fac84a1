const NO_VARIABLES = {};

/**
 * The `yaml` package prints each token if LOG_TOKENS or LOG_STREAM is set, which would show a file's secrets. Asking for
 * those variables also takes a sixth of its time. So it gets none. `work` must be synchronous, so that no other code sees that.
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
