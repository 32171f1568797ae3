/** Reads and writes the pools' objects. A write returns once the watch has delivered it, so none is made twice. */
import { sleepUntil } from "../../base/index.js";
import { ApiError, type Call, hasStatus } from "../../cache/index.js";
import { keyOf } from "../../kube/index.js";
import type { Writer } from "../job.js";
import type { IndexedObject, ObjectIndex } from "../object-index.js";
import { LABELS, type PoolIndexes, STATE_KEY } from "./indexes.js";
import { type PoolState, stateName } from "./state.js";

type Resource = "pods" | "secrets";
type Watched = Pick<ObjectIndex<unknown>, "get" | "informer">;

interface Written {
  metadata: { namespace?: string; name: string; uid: string; resourceVersion: string };
}

export interface StoredState {
  state: PoolState;
  uid: string;
  version: number;
}

/** How long a write waits for the watch. After that the work is tried again. */
const WATCH_LAG_MS = 10_000;

/** The work is retried without a warning, as for a conflict. */
export function staleError(what: string): Error {
  return new ApiError(409, `the watch is behind on ${what}`);
}

export class PoolStore {
  /** For each term, the pools whose state has been compared with the server's. */
  private readonly verified = new WeakMap<Writer, Set<string>>();

  constructor(readonly indexes: PoolIndexes) {}

  /** A new leader's watch may lack the last leader's writes, so the first read of each term asks the server. */
  async load(pool: string, writer: Writer): Promise<StoredState | undefined> {
    const verified = this.verified.get(writer) ?? new Set<string>();
    this.verified.set(writer, verified);
    if (!verified.has(pool)) {
      const live = await this.get("secrets", stateName(pool), writer);
      const version = this.indexes.stateSecret(pool)?.version;
      const isCurrent = live ? (version ?? 0) >= Number(live.metadata.resourceVersion) : version === undefined;
      if (!isCurrent) throw staleError(`the pool ${pool}`);
    }
    const secret = this.indexes.stateSecret(pool);
    if (!secret) {
      verified.delete(pool);
      return undefined;
    }
    verified.add(pool);
    const { state } = secret.summary;
    if (state?.pool === pool) return { state, uid: secret.uid, version: secret.version };
    throw new Error(
      `the Secret ${secret.name} is damaged or from a later release; restore it, or delete it for a new etcd`,
    );
  }

  async save(state: PoolState, before: StoredState | undefined, writer: Writer): Promise<StoredState> {
    const name = stateName(state.pool);
    const metadata = { name, labels: { [LABELS.pool]: state.pool }, resourceVersion: before && String(before.version) };
    const body = { metadata, type: "edgehub.io/pool-state", stringData: { [STATE_KEY]: JSON.stringify(state) } };
    const written = await (before ? this.patch("secrets", name, body, writer) : this.create("secrets", body, writer));
    return { state, uid: written.metadata.uid, version: Number(written.metadata.resourceVersion) };
  }

  async get(resource: Resource, name: string, writer: Writer): Promise<Written | undefined> {
    try {
      return (await writer.send({ verb: "get", resource, path: this.pathOf(resource, name) })) as Written;
    } catch (error) {
      if (hasStatus(error, 404)) return undefined;
      throw error;
    }
  }

  create(resource: Resource, body: object, writer: Writer): Promise<Written> {
    return this.write(this.indexes[resource], { verb: "create", resource, path: this.pathOf(resource), body }, writer);
  }

  patch(resource: Resource, name: string, body: object, writer: Writer): Promise<Written> {
    return this.write(
      this.indexes[resource],
      { verb: "patch", resource, path: this.pathOf(resource, name), body },
      writer,
    );
  }

  async delete(resource: Resource, object: Omit<IndexedObject<unknown>, "summary">, writer: Writer): Promise<void> {
    const body = { preconditions: { uid: object.uid } };
    await writer.send({ verb: "delete", resource, path: this.pathOf(resource, object.name), body });
    const index = this.indexes[resource];
    await untilSeen(index, () => index.get(keyOf(object))?.version !== object.version, writer.signal);
  }

  async write(index: Watched, call: Call, writer: Writer): Promise<Written> {
    const written = (await writer.send(call)) as Written;
    const { namespace = "", name, resourceVersion } = written.metadata;
    const isSeen = (): boolean =>
      Math.max(index.get(keyOf({ namespace, name }))?.version ?? 0, index.informer.state?.version ?? 0) >=
      Number(resourceVersion);
    await untilSeen(index, isSeen, writer.signal);
    return written;
  }

  private pathOf(resource: Resource, name?: string): string {
    return `/api/v1/namespaces/${this.indexes.namespace}/${resource}${name ? `/${name}` : ""}`;
  }
}

async function untilSeen({ informer }: Watched, isSeen: () => boolean, signal: AbortSignal): Promise<void> {
  const deadline = performance.now() + WATCH_LAG_MS;
  while (!isSeen()) {
    const leftMs = deadline - performance.now();
    if (leftMs <= 0 || signal.aborted) throw staleError("a write");
    await sleepUntil(leftMs, [informer.changed], signal);
  }
}
