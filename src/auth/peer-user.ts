/** Finds the user at the other end of a local TCP connection, in Linux's tables of sockets. */
import { closeSync, openSync, readSync } from "node:fs";
import { isIPv4, type Socket } from "node:net";
import { endianness } from "node:os";
import { setImmediate as nextTurn } from "node:timers/promises";
import { codeOf, Mutex } from "../base/index.js";

/** The kernel may skip a row when the table changes under a reader. */
const TRIES = 3;
/**
 * The kernel returns a table one page at a time. This many pages, about 1,700 sockets, block the event loop for a few
 * ms.
 */
const PAGES_PER_TURN = 64;
/** With more lookups than this, one of them is probably near the table's end, so stopping early gains nothing. */
const MAX_EARLY_STOP_LOOKUPS = 8;
const page = Buffer.allocUnsafe(4096);

export type SocketAddresses = Pick<Socket, "remoteAddress" | "remotePort" | "localAddress" | "localPort">;

export type Peer =
  | { kind: "user"; uid: number }
  /** The peer is on another machine, in another network namespace, or already gone. */
  | { kind: "elsewhere" }
  /** This system has no such tables. */
  | { kind: "unsupported" };

export class PeerUsers {
  private readonly tables: Record<"tcp" | "tcp6", TableReader>;

  constructor(folder = "/proc/net") {
    this.tables = { tcp: batchingReader(`${folder}/tcp`), tcp6: batchingReader(`${folder}/tcp6`) };
  }

  /** Rejects if a table exists and cannot be read. */
  async find({ remoteAddress, remotePort, localAddress, localPort }: SocketAddresses): Promise<Peer> {
    if (!remoteAddress || !remotePort || !localAddress || !localPort) return { kind: "elsewhere" };
    const [from, to] = [bytesOf(remoteAddress), bytesOf(localAddress)];
    // An IPv4 connection is in the IPv6 table if its client opened a dual-stack socket.
    const names = from.subarray(0, 12).equals(IPV4_PREFIX) ? (["tcp", "tcp6"] as const) : (["tcp6"] as const);
    for (let tried = 0; tried < TRIES; tried++) {
      for (const name of names) {
        const skip = name === "tcp" ? IPV4_PREFIX.length : 0;
        const addresses = `${formatAddress(from.subarray(skip), remotePort)} ${formatAddress(to.subarray(skip), localPort)}`;
        const table = await this.tables[name](addresses);
        if (table === undefined && name === names[0]) return { kind: "unsupported" };
        const uid = ownerIn(table ?? "", addresses);
        if (uid !== undefined) return { kind: "user", uid };
      }
    }
    return { kind: "elsewhere" };
  }
}

const IPV4_PREFIX = Buffer.from("00000000000000000000ffff", "hex");

/** The 16 bytes of an address, with IPv4 mapped into IPv6. */
function bytesOf(address: string): Buffer {
  const host = new URL(`http://[${isIPv4(address) ? `::ffff:${address}` : address.split("%")[0]}]`).hostname;
  const [head = [], tail = []] = host
    .slice(1, -1)
    .split("::")
    .map((half) => half.split(":").filter(Boolean));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill("0"), ...tail];
  return Buffer.from(groups.map((group) => group.padStart(4, "0")).join(""), "hex");
}

/** The kernel prints an address as 32-bit words in the machine's own byte order. */
function formatAddress(address: Buffer, port: number): string {
  const words = endianness() === "LE" ? Buffer.from(address).swap32() : address;
  return `${words.toString("hex")}:${port.toString(16).padStart(4, "0")}`.toUpperCase();
}

function ownerIn(table: string, addresses: string): number | undefined {
  const start = table.indexOf(` ${addresses} `);
  if (start < 0) return undefined;
  const [, , , , , , uid, , inode] = table.slice(start + 1, table.indexOf("\n", start)).split(/ +/);
  // A socket that its program has closed has no inode, and is listed as root's.
  return Number(inode) > 0 ? Number(uid) : undefined;
}

/** Reads the table at least as far as the row with these addresses. Nothing if there is no table. */
type TableReader = (addresses: string) => Promise<string | undefined>;

/** Each call gets a read that began after the call. One read runs at a time, so a burst of connections costs two. */
function batchingReader(path: string): TableReader {
  const mutex = new Mutex();
  let next: Promise<string | undefined> | undefined;
  const wanted: string[] = [];
  return (addresses) => {
    wanted.push(addresses);
    next ??= mutex.run(async () => {
      await nextTurn();
      next = undefined;
      return readTable(path, wanted.splice(0)).catch((error) =>
        codeOf(error) === "ENOENT" ? undefined : Promise.reject(error),
      );
    });
    return next;
  };
}

/** Reads synchronously. In the thread pool, each page would wait for a busy event loop, or behind a slow disk. */
async function readTable(path: string, wanted: string[]): Promise<string> {
  const file = openSync(path, "r");
  try {
    let [table, missing] = ["", wanted];
    for (let pages = 1; ; pages++) {
      const length = readSync(file, page);
      if (length === 0) return table;
      const rows = page.toString("latin1", 0, length);
      table += rows;
      // The kernel walks its whole hash table to list a few sockets, which takes milliseconds. So stop when done.
      if (missing.length <= MAX_EARLY_STOP_LOOKUPS)
        missing = missing.filter((addresses) => !rows.includes(` ${addresses} `));
      if (missing.length === 0 && rows.endsWith("\n")) return table;
      if (pages % PAGES_PER_TURN === 0) await nextTurn();
    }
  } finally {
    closeSync(file);
  }
}
