/** Picks one of a pool's endpoints. */
import { messageOf, sleep } from "../../base/index.js";
import type { SitePool } from "../site.js";
import { type Etcd, singleKey } from "./client.js";

/** An endpoint gets this long before the next is tried beside it. A voter of the site answers much sooner. */
const HEAD_START_MS = 300;

export interface Dialed {
  etcd: Etcd;
  endpoint: URL;
}

export interface Failure {
  endpoint: URL;
  error: unknown;
}

/** No endpoint could be used. */
export class DialError extends Error {
  constructor(readonly failures: [Failure, ...Failure[]]) {
    super(messageOf(failures[0].error));
  }
}

/** Resolves to the first of `endpoints` that has a quorum, or to undefined at once when `signal` aborts. */
export function dial(pool: SitePool, endpoints: readonly URL[], signal: AbortSignal): Promise<Dialed | undefined> {
  return new Promise((resolve, reject) => {
    const over = new AbortController();
    const opened = new Set<Etcd>();
    const failures = new Map<URL, unknown>();
    const end = (winner?: Dialed): void => {
      over.abort();
      signal.removeEventListener("abort", abort);
      for (const etcd of opened) if (etcd !== winner?.etcd) etcd.close();
    };
    const abort = (): void => {
      end();
      resolve(undefined);
    };
    const attempt = async (endpoint: URL): Promise<void> => {
      try {
        const etcd = await pool.connect(endpoint);
        if (over.signal.aborted) return etcd.close();
        opened.add(etcd);
        if (endpoints.length > 1) await etcd.read(singleKey(pool.keyRoot));
        if (over.signal.aborted) return;
        end({ etcd, endpoint });
        resolve({ etcd, endpoint });
      } catch (error) {
        if (failures.set(endpoint, error).size < endpoints.length) return;
        end();
        reject(new DialError(endpoints.map((each) => ({ endpoint: each, error: failures.get(each) })) as [Failure]));
      }
    };
    const startAll = async (): Promise<void> => {
      for (const endpoint of endpoints)
        if (!over.signal.aborted) await Promise.race([attempt(endpoint), sleep(HEAD_START_MS, over.signal)]);
    };
    signal.addEventListener("abort", abort);
    if (signal.aborted) abort();
    void startAll();
  });
}
