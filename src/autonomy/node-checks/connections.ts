/** Reads TCP connections from Linux's /proc. Each function gives nothing for a process that it may not see. */
import { readdir, readFile, readlink } from "node:fs/promises";
import { endianness } from "node:os";
import { canonicalIp } from "../../base/index.js";

export interface Connection {
  /** The other end, as `endpoint` writes it. */
  remote: string;
  remotePort: number;
  inode: string;
}

/** Established, and still connecting, as to a cloud that is away. */
const OPEN_STATES = ["01", "02"];

export function endpoint(ip: string, port: number | string): string {
  return `${canonicalIp(ip).replace(/^::ffff:(?=.*\.)/, "")} ${port}`;
}

/** The open connections of the process's whole network namespace. */
export async function connectionsAround(pid: number | "self"): Promise<Connection[]> {
  const tables = await Promise.all(["tcp", "tcp6"].map((name) => readOrEmpty(`/proc/${pid}/net/${name}`)));
  return tables
    .flatMap((table) => table.split("\n"))
    .flatMap((row) => {
      const [, , remote = "", state = "", , , , , , inode = ""] = row.trim().split(/ +/);
      if (!OPEN_STATES.includes(state)) return [];
      const [address = "", port = ""] = remote.split(":");
      const remotePort = Number.parseInt(port, 16);
      return { remote: endpoint(ipOf(address), remotePort), remotePort, inode };
    });
}

/** The inodes of the process's sockets. A hub with few capabilities can see only its own. */
export async function socketsOf(pid: number | "self"): Promise<Set<string>> {
  const folder = `/proc/${pid}/fd`;
  const inodes = new Set<string>();
  for (const name of await readdir(folder).catch(() => [])) {
    const inode = /^socket:\[(\d+)\]$/.exec(await readlink(`${folder}/${name}`).catch(() => ""))?.[1];
    if (inode) inodes.add(inode);
  }
  return inodes;
}

/** False where the hub has a PID namespace of its own, in which the number means another process. */
export async function isInContainer(pid: number, containerId: string): Promise<boolean> {
  return (await readOrEmpty(`/proc/${pid}/cgroup`)).includes(containerId);
}

/** The kernel prints an address as 32-bit words in the machine's own byte order. */
function ipOf(hex: string): string {
  const bytes = Buffer.from(hex, "hex");
  if (endianness() === "LE") bytes.swap32();
  return bytes.length === 4 ? bytes.join(".") : bytes.toString("hex").replace(/(.{4})(?!$)/g, "$1:");
}

function readOrEmpty(file: string): Promise<string> {
  return readFile(file, "latin1").catch(() => "");
}
