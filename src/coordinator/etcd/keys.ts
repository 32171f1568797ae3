/** The layout of a pool's keys in etcd, and the checksum that each value starts with. */
import { crc32 } from "node:zlib";

const LAYOUT_VERSION = "v1";
/** A managed pool has an etcd to itself, so its keys need no prefix, and no hub's flag can move them. */
export const MANAGED_PREFIX = "";
/** Eight hex digits and a space. */
const CHECKSUM_BYTES = 9;

export function keyRootOf(prefix: string, pool: string): string {
  return `${prefix.replace(/\/+$/, "")}/edgehub/${LAYOUT_VERSION}/${encodeURIComponent(pool)}/`;
}

/** Names are URL-encoded, so that a name with a slash cannot collide with another's keys. */
export class Keys {
  readonly root: string;
  /** The prefix of the small keys, which every member watches. */
  readonly state: string;
  readonly leader: string;
  readonly leaderStatus: string;
  readonly members: string;
  readonly heads: string;

  constructor(prefix: string, pool: string) {
    this.root = keyRootOf(prefix, pool);
    this.state = `${this.root}state/`;
    this.leader = `${this.state}leader`;
    this.leaderStatus = `${this.state}vouch`;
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

/** The checksum covers the key too, so a value that was copied from another key or pool fails it. */
function checksum(key: string, payload: Buffer): string {
  return `${crc32(payload, crc32(key)).toString(16).padStart(8, "0")} `;
}

export function addChecksum(key: string, payload: Buffer): Buffer {
  return Buffer.concat([Buffer.from(checksum(key, payload)), payload]);
}

/** Returns the value without its checksum, or undefined if the checksum does not match. */
export function checkedPayload(key: string, value: Buffer | undefined): Buffer | undefined {
  const payload = value?.subarray(CHECKSUM_BYTES);
  return payload && value?.toString("latin1", 0, CHECKSUM_BYTES) === checksum(key, payload) ? payload : undefined;
}

export function encodeJson(key: string, value: unknown): Buffer {
  return addChecksum(key, Buffer.from(JSON.stringify(value)));
}

export function decodeJson(key: string, value: Buffer | undefined): unknown {
  try {
    return JSON.parse(checkedPayload(key, value)?.toString() ?? "");
  } catch {
    return undefined;
  }
}
