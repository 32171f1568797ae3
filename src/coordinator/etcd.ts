/** One connection to one etcd. It never retries: whoever owns it starts afresh after any failure. */
import type { Etcd3, IKeyValue, IRequestOp, IWatchResponse } from "etcd3";
import { messageOf } from "../base/errors.js";
import { certificatesIn, keyPairIn, type Pem } from "../cloud/pem.js";
import { readTextFile } from "../cloud/text-file.js";
import { knock, portOf, type TlsCredentials } from "./knock.js";

export interface TlsFiles {
  ca: string;
  cert: string;
  key: string;
}

export interface Entry {
  key: string;
  /** Nothing for a deletion. */
  value: Buffer | undefined;
  revision: number;
  /** Empty where it has none. */
  lease: string;
}

/** From `start` up to, but without, `end`. */
export type Range = readonly [start: string, end: string];
export type Write = { put: string; value: Buffer; lease?: string } | { remove: Range };
/** The revision of a key that does not exist is 0. */
export type Condition = { key: string; value: Buffer } | { key: string; revision: number };

/** etcd is on the site's own network, so a call that takes longer is lost. */
const CALL_LIMIT_MS = 5_000;
/** No value of ours is above 512 KiB, so a page stays well within the largest message. */
const PAGE = { keys: 32, messageBytes: 64 * 1024 * 1024 };

export class EtcdError extends Error {}

export function under(prefix: string): Range {
  return [prefix, `${prefix.slice(0, -1)}${String.fromCharCode(prefix.charCodeAt(prefix.length - 1) + 1)}`];
}

export function only(key: string): Range {
  return [key, `${key}\0`];
}

export class Etcd {
  private constructor(private readonly client: Etcd3) {}

  /** Reads the files each time, so that new certificates need no restart. */
  static async connect(url: URL, files: TlsFiles): Promise<Etcd> {
    const tls = url.protocol === "https:" ? await readCredentials(files) : undefined;
    const serverName = await knock(url, tls);
    const { Etcd3 } = await import("etcd3");
    const grpcOptions = {
      "grpc.enable_http_proxy": 0,
      // Or a closed connection's back-off would be handed on to the next one.
      "grpc.use_local_subchannel_pool": 1,
      "grpc.service_config_disable_resolution": 1,
      "grpc.max_receive_message_length": PAGE.messageBytes,
      ...(serverName && { "grpc.ssl_target_name_override": serverName }),
    };
    const credentials = tls && {
      rootCertificate: Buffer.from(tls.ca),
      ...(tls.cert && tls.key && { certChain: Buffer.from(tls.cert), privateKey: Buffer.from(tls.key) }),
    };
    const hosts = `${url.protocol}//${url.hostname}:${portOf(url)}`;
    return new Etcd(new Etcd3({ hosts, grpcOptions, ...(credentials && { credentials }) }));
  }

  close(): void {
    this.client.close();
  }

  /** All of the range as it was at one revision: `at`, or the present one. */
  async read([start, end]: Range, at = 0): Promise<{ entries: Entry[]; revision: number }> {
    const entries: Entry[] = [];
    let [key, revision] = [Buffer.from(start) as Buffer, at];
    for (;;) {
      const request = { key, range_end: Buffer.from(end), limit: PAGE.keys, revision };
      const { kvs, more, header } = await this.client.kv.range(request, deadline()).catch(fail);
      revision ||= Number(header.revision);
      entries.push(...kvs.map((kv) => entryOf(kv)));
      const last = kvs.at(-1);
      if (!more || !last) return { entries, revision };
      key = Buffer.concat([last.key, Buffer.of(0)]);
    }
  }

  /** One transaction. Resolves to its revision, or to nothing if a condition does not hold. */
  async write(conditions: Condition[], writes: Write[]): Promise<number | undefined> {
    const compare = conditions.map((condition) => ({
      key: Buffer.from(condition.key),
      result: "Equal" as const,
      ...("value" in condition
        ? { target: "Value" as const, value: condition.value }
        : { target: "Mod" as const, mod_revision: condition.revision }),
    }));
    const { succeeded, header } = await this.client.kv
      .txn({ compare, success: writes.map(operationOf) }, deadline())
      .catch(fail);
    return succeeded ? Number(header.revision) : undefined;
  }

  /** Hands over each change after `revision`. Resolves when `signal` aborts, and rejects if the watch breaks. */
  async watch(range: Range, revision: number, take: (entries: Entry[]) => void, signal: AbortSignal): Promise<void> {
    const stream = await this.client.watchClient.watch();
    await new Promise<void>((resolve, reject) => {
      stream.on("error", reject);
      stream.on("end", () => reject(new Error("etcd ended the watch")));
      stream.on("data", ({ canceled, cancel_reason, events }: IWatchResponse) => {
        if (canceled) reject(new Error(`etcd ended the watch: ${cancel_reason || "its history was compacted"}`));
        else if (!signal.aborted) take(events.map(({ kv, type }) => entryOf(kv, type === "Delete")));
      });
      const [key, range_end] = [Buffer.from(range[0]), Buffer.from(range[1])];
      stream.write({ create_request: { key, range_end, start_revision: revision + 1 } });
      if (signal.aborted) resolve();
      signal.addEventListener("abort", () => resolve(), { once: true });
    }).finally(() => stream.cancel());
  }

  /** With `id`, a lease that exists already is as good. */
  async grant(seconds: number, id?: string): Promise<string> {
    if (id && (await this.renew(id))) return id;
    return (await this.client.leaseClient.leaseGrant({ TTL: seconds, ID: id ?? "0" }, deadline())).ID;
  }

  /** False if the lease has run out. */
  async renew(lease: string): Promise<boolean> {
    const stream = await this.client.leaseClient.leaseKeepAlive(deadline());
    return new Promise<boolean>((resolve, reject) => {
      stream.on("error", reject);
      stream.on("end", () => reject(new Error("etcd did not renew the lease")));
      stream.on("data", ({ TTL }) => resolve(Number(TTL) > 0));
      stream.write({ ID: lease });
      stream.end();
    });
  }

  async revoke(lease: string, limitMs = CALL_LIMIT_MS): Promise<void> {
    await this.client.leaseClient.leaseRevoke({ ID: lease }, deadline(limitMs)).catch(unless("lease not found"));
  }

  /** Another pool's leader may have gone further already. */
  async compact(revision: number): Promise<void> {
    await this.client.kv.compact({ revision }, deadline()).catch(unless("has been compacted"));
  }
}

function fail(error: unknown): never {
  throw new EtcdError(messageOf(error));
}

function unless(harmless: string): (error: unknown) => void {
  return (error) => {
    if (!messageOf(error).includes(harmless)) throw error;
  };
}

function deadline(ms = CALL_LIMIT_MS): { deadline: number } {
  return { deadline: Date.now() + ms };
}

function entryOf({ key, value, mod_revision, lease }: IKeyValue, deleted = false): Entry {
  return {
    key: key.toString(),
    value: deleted ? undefined : value,
    revision: Number(mod_revision),
    lease: lease === "0" ? "" : lease,
  };
}

function operationOf(write: Write): IRequestOp {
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
