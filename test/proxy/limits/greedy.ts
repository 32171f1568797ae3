/** A pod that takes all that it can get, on connections that it never closes. */
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { connect as connectTls } from "node:tls";
import { inLanes } from "./bad-clients.js";

export interface Door {
  port: number;
  token?: string;
  /** For the TLS port. */
  ca?: string;
}

export interface Reply {
  /** 0 if the connection was closed with no answer. */
  status: number;
  text: string;
}

/** Well within the queue of connections that a listener has yet to accept. */
const LANES = 32;

export class Greedy {
  readonly #sockets = new Set<Socket>();

  constructor(private readonly door: Door) {}

  get connections(): number {
    return this.#sockets.size;
  }

  async connect(): Promise<Socket> {
    const { port, ca } = this.door;
    const socket = ca ? connectTls({ port, host: "127.0.0.1", ca }) : connect(port, "127.0.0.1");
    this.#sockets.add(socket.on("error", () => {}).on("close", () => this.#sockets.delete(socket)));
    await once(socket, ca ? "secureConnect" : "connect");
    return socket;
  }

  head(path: string, method = "GET", headers = ""): string {
    const authorization = this.door.token ? `Authorization: Bearer ${this.door.token}\r\n` : "";
    return `${method} ${path} HTTP/1.1\r\nHost: 127.0.0.1\r\nUser-Agent: greedy\r\n${authorization}${headers}\r\n`;
  }

  /** Gives the start of the answer, and goes on reading the rest. */
  async send(request: string | Buffer, socket?: Socket): Promise<Reply> {
    const used = socket ?? (await this.connect());
    used.write(request);
    let text = "";
    await new Promise<void>((resolve) => {
      const hear = (chunk: Buffer) => {
        text += chunk;
        if (!/^HTTP\/1.1 20|\}\s*$/.test(text)) return;
        used.off("data", hear).off("close", resolve);
        resolve();
      };
      used.on("data", hear).once("close", resolve);
    });
    return { status: Number(text.split(" ")[1] ?? 0), text };
  }

  /** Asks `count` times, each on a connection that it keeps unless it is refused. */
  async hoard(count: number, pathOf: (index: number) => string): Promise<Reply[]> {
    const replies: Reply[] = [];
    await inLanes(count, LANES, async (index) => {
      const socket = await this.connect();
      const reply = await this.send(this.head(pathOf(index)), socket);
      if (reply.status !== 200) socket.destroy();
      replies.push(reply);
    });
    return replies;
  }

  /** Opens `count` connections, then sends on all at once, and reads nothing. */
  async sendDeaf(count: number, ...request: (string | Buffer)[]): Promise<void> {
    const sockets: Socket[] = [];
    await inLanes(count, LANES, async () => sockets.push((await this.connect()).pause()));
    for (const socket of sockets) for (const part of request) socket.write(part);
  }

  leave(): void {
    for (const socket of this.#sockets) socket.destroy();
  }
}

/** How many replies had each status. */
export function statuses(replies: Reply[]): Record<number, number> {
  const counts = {};
  for (const { status } of replies) counts[status] = (counts[status] ?? 0) + 1;
  return counts;
}
