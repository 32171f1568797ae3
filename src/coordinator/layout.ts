/** How a pool lies in etcd. See docs/pool.md. */
import { crc32 } from "node:zlib";

const LAYOUT_VERSION = "v1";
/** A checksum in hex, and a space. */
const SEAL_BYTES = 9;

/** Names are escaped, so that none can reach into another's keys. */
export class Keys {
  readonly root: string;
  /** What every member watches. */
  readonly state: string;
  readonly leader: string;
  readonly vouch: string;
  readonly members: string;
  readonly heads: string;

  constructor(prefix: string, pool: string) {
    this.root = `${prefix.replace(/\/+$/, "")}/edgehub/${LAYOUT_VERSION}/${encodeURIComponent(pool)}/`;
    this.state = `${this.root}state/`;
    this.leader = `${this.state}leader`;
    this.vouch = `${this.state}vouch`;
    this.members = `${this.state}members/`;
    this.heads = `${this.state}heads/`;
  }

  member(node: string): string {
    return this.members + encodeURIComponent(node);
  }

  records(topic: string): string {
    return `${this.state}records/${encodeURIComponent(topic)}/`;
  }

  record(topic: string, node: string): string {
    return this.records(topic) + encodeURIComponent(node);
  }

  head(view: string): string {
    return this.heads + encodeURIComponent(view);
  }

  data(view: string): string {
    return `${this.root}data/${encodeURIComponent(view)}/`;
  }
}

/** The checksum covers the key too, so a sound value under another key, or from another pool, fails it. */
function checksum(key: string, payload: Buffer): string {
  return `${crc32(payload, crc32(key)).toString(16).padStart(8, "0")} `;
}

export function seal(key: string, payload: Buffer): Buffer {
  return Buffer.concat([Buffer.from(checksum(key, payload)), payload]);
}

/** Nothing if the value is damaged or foreign. */
export function unseal(key: string, value: Buffer | undefined): Buffer | undefined {
  const payload = value?.subarray(SEAL_BYTES);
  return payload && value?.toString("latin1", 0, SEAL_BYTES) === checksum(key, payload) ? payload : undefined;
}

export function sealJson(key: string, value: unknown): Buffer {
  return seal(key, Buffer.from(JSON.stringify(value)));
}

export function unsealJson(key: string, value: Buffer | undefined): unknown {
  try {
    return JSON.parse(unseal(key, value)?.toString() ?? "");
  } catch {
    return undefined;
  }
}
