// The SDK, with a native AbortController behind each of its own signals. This shows what its own ones save.
import { Cancellation } from '../../../dist/util/abort.js';

const controllerOf = (signal) => (signal.controller ??= new AbortController());

Object.assign(Cancellation.prototype, {
  abort(reason = null) {
    if (this.aborted) return;
    Object.assign(this, { aborted: true, reason });
    controllerOf(this).abort(reason);
  },
  addEventListener(type, listener) {
    controllerOf(this).signal.addEventListener(type, listener);
  },
  removeEventListener(type, listener) {
    controllerOf(this).signal.removeEventListener(type, listener);
  },
});

export { resolveAll } from './sdk.js';
