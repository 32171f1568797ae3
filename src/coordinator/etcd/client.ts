/** An etcd client with one connection. It never retries: after any failure its owner makes a new client. */
import type { ClientHttp2Stream } from "node:http2";
import type * as Rpc from "etcd3";
import { type Emitter, messageOf, readTextFile } from "../../base/index.js";
import { certificatesIn, keyPairIn, type Pem } from "../../cloud/index.js";
import { type EtcdApi, loadApi } from "./api.js";
import { EtcdConnection, EtcdError, frameMessage, type TlsCredentials } from "./connection.js";

export { EtcdError, type TlsCredentials };

export interface TlsFiles {
  ca: string;
  cert: string;
  key: string;
}

export interface EtcdMember {
  id: string;
  name: string;
  clientUrls: string[];
  isLearner: boolean;
}

export interface Entry {
  key: string;
  /** Undefined if the key was deleted. */
  value: Buffer | undefined;
  revision: number;
  /** Empty if the key has no lease. */
  lease: string;
}

/** A range of keys that includes `start` and excludes `end`. */
export type Range = readonly [start: string, end: string];
export type Write = { put: string; value: Buffer; lease?: string } | { remove: Range };
/** The revision of a key that does not exist is 0. */
export type Condition = { key: string; value: Buffer } | { key: string; revision: number };

/** Pages are small, because an interrupted page is read again. etcd limits a page by keys, and not by bytes. */
const PAGE = { bytes: 64 * 1024, maxKeys: 256 };
/** How much of one request is in flight at a time. It bounds how long a lease renewal waits behind an upload. */
const SLICE_BYTES = 16 * 1024;
/** No pool has this key, so reading it costs only the round trip. */
const NO_KEY = Buffer.of(0);

/** The calls that the pool makes, with their request and response types. */
interface Methods {
  "Cluster/MemberList": [object, Rpc.IMemberListResponse];
  "Maintenance/Status": [object, Rpc.IStatusResponse];
  "KV/Range": [Rpc.IRangeRequest, Rpc.IRangeResponse];
  "KV/Txn": [Rpc.ITxnRequest, Rpc.ITxnResponse];
  "KV/Compact": [Rpc.ICompactionRequest, Rpc.ICompactionResponse];
  "Lease/LeaseGrant": [Rpc.ILeaseGrantRequest, Rpc.ILeaseGrantResponse];
  "Lease/LeaseKeepAlive": [Rpc.ILeaseKeepAliveRequest, Rpc.ILeaseKeepAliveResponse];
  "Lease/LeaseRevoke": [Rpc.ILeaseRevokeRequest, Rpc.ILeaseRevokeResponse];
  "Watch/Watch": [Rpc.IWatchRequest, Rpc.IWatchResponse];
}

export function keysUnder(prefix: string): Range {
  return [prefix, `${prefix.slice(0, -1)}${String.fromCharCode(prefix.charCodeAt(prefix.length - 1) + 1)}`];
}

export function singleKey(key: string): Range {
  return [key, `${key}\0`];
}

export class Etcd {
  private constructor(
    private readonly connection: EtcdConnection,
    private readonly api: EtcdApi,
  ) {}

  /** Reads the files each time, so that new certificates need no restart. */
  static async connect(url: URL, source: TlsFiles | { pem: TlsCredentials }): Promise<Etcd> {
    const tls = url.protocol !== "https:" ? undefined : "pem" in source ? source.pem : await readCredentials(source);
    const api = await loadApi();
    const connection = new EtcdConnection(url, tls);
    await connection.ready;
    return new Etcd(connection, api);
  }

  /** Emits while bytes arrive from etcd. */
  get progressed(): Emitter {
    return this.connection.progressed;
  }

  get isClosed(): boolean {
    return this.connection.isClosed;
  }

  close(): void {
    this.connection.close();
  }

  async members(): Promise<EtcdMember[]> {
    const { members } = await this.call("Cluster/MemberList", {});
    return members.map(({ ID, name, clientURLs, isLearner }) => ({ id: ID, name, clientUrls: clientURLs, isLearner }));
  }

  /** What the voter at the other end knows by itself. It answers without a quorum too. */
  async status(): Promise<{ memberId: string; hasLeader: boolean }> {
    const { header, leader } = await this.call("Maintenance/Status", {});
    return { memberId: header.member_id, hasLeader: leader !== "0" };
  }

  /** Reads several small ranges at one revision. It is linearizable, and writes nothing to etcd's disk. */
  async readTogether(ranges: Range[]): Promise<{ entries: Entry[]; revision: number }> {
    const success = ranges.map(([start, end]) => ({
      request_range: { key: Buffer.from(start), range_end: Buffer.from(end) },
    }));
    const { responses, header } = await this.call("KV/Txn", { compare: [], success });
    const entries = responses.flatMap(({ response_range }) => response_range.kvs.map((kv) => entryOf(kv)));
    return { entries, revision: Number(header.revision) };
  }

  /** Reads a small range at one revision. With `keysOnly` each value is empty. */
  async read([start, end]: Range, keysOnly = false): Promise<{ entries: Entry[]; revision: number }> {
    const request = { key: Buffer.from(start), range_end: Buffer.from(end), keys_only: keysOnly };
    const { kvs, header } = await this.call("KV/Range", request);
    return { entries: kvs.map((kv) => entryOf(kv)), revision: Number(header.revision) };
  }

  /**
   * Reads a range of any size, a page at a time. Each page is read at the latest revision, because a fixed revision may
   * be compacted before a slow read ends.
   */
  async *pages([start, end]: Range, signal?: AbortSignal): AsyncGenerator<{ entries: Entry[]; more: boolean }> {
    let [key, limit] = [Buffer.from(start) as Buffer, 1];
    for (;;) {
      const { kvs, more } = await this.call("KV/Range", { key, range_end: Buffer.from(end), limit }, signal);
      signal?.throwIfAborted();
      yield { entries: kvs.map((kv) => entryOf(kv)), more };
      const last = kvs.at(-1);
      if (!more || !last) return;
      key = Buffer.concat([last.key, Buffer.of(0)]);
      const fitting = Math.floor(PAGE.bytes / Math.max(...kvs.map((kv) => kv.key.length + kv.value.length)));
      limit = Math.max(1, Math.min(fitting, limit * 4, PAGE.maxKeys));
    }
  }

  /** Runs one transaction. Resolves to its revision, or to undefined if a condition fails. */
  async write(conditions: Condition[], writes: Write[], signal?: AbortSignal): Promise<number | undefined> {
    const compare = conditions.map((condition) => ({
      key: Buffer.from(condition.key),
      result: "Equal" as const,
      ...("value" in condition
        ? { target: "Value" as const, value: condition.value }
        : { target: "Mod" as const, mod_revision: condition.revision }),
    }));
    const { succeeded, header } = await this.call("KV/Txn", { compare, success: writes.map(operationOf) }, signal);
    return succeeded ? Number(header.revision) : undefined;
  }

  /** Passes on each change after `revision`. Resolves when `signal` aborts, and rejects if the watch breaks. */
  async watch(
    range: Range,
    revision: number,
    onMessage: (entries: Entry[]) => void,
    signal: AbortSignal,
  ): Promise<void> {
    const { path, requestSerialize, responseDeserialize } = this.api("Watch/Watch");
    const [key, range_end] = [Buffer.from(range[0]), Buffer.from(range[1])];
    const request = frameMessage(
      requestSerialize({ create_request: { key, range_end, start_revision: revision + 1 } }),
    );
    const receive = (message: Buffer): void => {
      const { canceled, cancel_reason, events } = responseDeserialize(message) as Rpc.IWatchResponse;
      if (canceled) throw new Error(`etcd ended the watch: ${cancel_reason || "its history was compacted"}`);
      if (!signal.aborted) onMessage(events.map(({ kv, type }) => entryOf(kv, type === "Delete")));
    };
    try {
      await this.connection.stream(path, (stream) => stream.write(request), receive, signal);
      throw new EtcdError("etcd ended the watch");
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  /** Creates a lease. If a lease with `id` exists already, it is renewed instead. */
  async grant(seconds: number, id?: string): Promise<string> {
    if (id && (await this.renew(id))) return id;
    return (await this.call("Lease/LeaseGrant", { TTL: seconds, ID: id ?? "0" })).ID;
  }

  /** Resolves to false if the lease has expired. */
  async renew(lease: string): Promise<boolean> {
    return Number((await this.call("Lease/LeaseKeepAlive", { ID: lease })).TTL) > 0;
  }

  async revoke(lease: string): Promise<void> {
    await this.call("Lease/LeaseRevoke", { ID: lease }).catch(ignoring("lease not found"));
  }

  /** The leader of another pool in this etcd may have compacted further already, which is not an error. */
  async compact(revision: number): Promise<void> {
    await this.call("KV/Compact", { revision }).catch(ignoring("has been compacted"));
  }

  private async call<Name extends keyof Methods>(
    name: Name,
    request: Methods[Name][0],
    signal?: AbortSignal,
  ): Promise<Methods[Name][1]> {
    const { path, requestSerialize, responseDeserialize } = this.api(name);
    const bytes = frameMessage(requestSerialize(request));
    const answer = await this.connection.call(path, (stream) => this.send(stream, bytes), signal);
    return responseDeserialize(answer) as Methods[Name][1];
  }

  /**
   * Sends a request in slices, with a cheap read after each. The read's response shows that the upload is moving, and
   * other calls get a turn. An HTTP/2 ping cannot do this, because etcd closes a connection that pings often.
   */
  private async send(stream: ClientHttp2Stream, bytes: Buffer): Promise<void> {
    let rest = bytes;
    for (; rest.length > SLICE_BYTES; rest = rest.subarray(SLICE_BYTES)) {
      await new Promise((resolve) => stream.write(rest.subarray(0, SLICE_BYTES), resolve));
      await this.call("KV/Range", { key: NO_KEY, serializable: true });
    }
    stream.end(rest);
  }
}

function ignoring(harmless: string): (error: unknown) => void {
  return (error) => {
    if (!messageOf(error).includes(harmless)) throw error;
  };
}

function entryOf({ key, value, mod_revision, lease }: Rpc.IKeyValue, deleted = false): Entry {
  return {
    key: key.toString(),
    value: deleted ? undefined : value,
    revision: Number(mod_revision),
    lease: lease === "0" ? "" : lease,
  };
}

function operationOf(write: Write): Rpc.IRequestOp {
  if ("put" in write)
    return { request_put: { key: Buffer.from(write.put), value: write.value, lease: write.lease ?? 0 } };
  return { request_delete_range: { key: Buffer.from(write.remove[0]), range_end: Buffer.from(write.remove[1]) } };
}

async function readCredentials(files: TlsFiles): Promise<TlsCredentials> {
  const read = async (which: keyof TlsFiles): Promise<Pem> => {
    const flag = `--coordinator-storage-${which}-file`;
    return { text: await readTextFile(files[which], flag, "give a PEM file"), origin: `${flag} ${files[which]}` };
  };
  const ca = certificatesIn(await read("ca"));
  return files.cert ? { ca, ...keyPairIn(await read("cert"), await read("key")) } : { ca };
}
