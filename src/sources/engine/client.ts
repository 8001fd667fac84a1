import { fieldOf } from '../../util/data.js';
import { connectionError, type Engine, type EngineReply } from './connection.js';

/**
 * The part of a dockerode instance that {@link engineSource} uses.
 */
export interface DockerodeLike {
  /** Its connection to the engine. */
  modem: {
    /** Sends one request. */
    dial(request: { path: string }, callback: (error: unknown, body: unknown) => void): void;
  };
}

export function clientEngine({ modem }: DockerodeLike): Engine {
  const engine: Engine = {
    title: 'Docker Engine of `client`',
    // dockerode's own `inspect` can send no query, and takes no signal.
    get: (path, query, image, abortSignal) =>
      new Promise<EngineReply>((resolve, reject) => {
        abortSignal.throwIfAborted();
        const request = { path: `${path}?`, options: query, method: 'GET', statusCodes: { 200: true }, abortSignal };
        modem.dial(request, (error, document) => {
          const status = error ? fieldOf(error, 'statusCode') : 200;
          if (typeof status === 'number') resolve({ status, document: error ? fieldOf(error, 'json') : document });
          else reject(connectionError(engine, error, image, 'Check that it runs, and the settings of `client`'));
        });
      }),
  };
  return engine;
}
