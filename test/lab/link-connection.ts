import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

export type Direction = "up" | "down";

/** What a connection needs of the link that it crosses. */
export interface Wire {
  readonly delayMs: number;
  readonly stallAbove: number;
  readonly dropAfter: number;
  /** Takes a share of the bandwidth for some of `bytes`, and resolves with how many once they have crossed. */
  transmit(direction: Direction, bytes: number): Promise<number>;
  count(direction: Direction, bytes: number): void;
}

/** Like a TCP window: beyond this the sender has to wait. */
const WINDOW_BYTES = 256 << 10;

/** The relay cannot see into TLS. An answer is what the server sends until the client speaks or this much silence. */
const ANSWER_GAP_MS = 100;

/** One relayed TCP connection. Bytes that it holds back are delivered, in order, if it is released. */
export class LinkConnection {
  readonly #client: Socket;
  readonly #wire: Wire;
  readonly #targetPort: number;
  readonly #closed = new AbortController();
  readonly #onClosed: () => void;
  readonly #toServer: (server: Socket) => void;
  #server: Socket | undefined;
  readonly #holds = new Map<Direction, { released: Promise<void>; release: () => void }>();
  #answer = { bytes: 0, at: 0 };
  #bytesDown = 0;

  constructor(client: Socket, targetPort: number, wire: Wire, onClosed: () => void) {
    this.#client = client;
    this.#targetPort = targetPort;
    this.#wire = wire;
    this.#onClosed = onClosed;
    this.#toServer = this.#carry(client, "up");
  }

  get isHeld(): boolean {
    return this.#holds.size > 0;
  }

  /** Nothing crosses in these directions from now on, not even the news that one end has closed. */
  hold(directions: Direction[] = ["up", "down"]): void {
    for (const direction of directions) {
      if (this.#holds.has(direction)) continue;
      let release = () => {};
      const released = new Promise<void>((resolve) => {
        release = resolve;
      });
      this.#holds.set(direction, { released, release });
    }
  }

  /** Lets bytes cross. What a client sent into a hold and then gave up on is lost. */
  release(): void {
    if (this.#holds.size > 0 && (this.#client.readableEnded || this.#client.destroyed)) {
      this.reset();
      return;
    }
    for (const hold of this.#holds.values()) hold.release();
    this.#holds.clear();
    this.connect();
  }

  /** Opens the connection to the server, unless both directions are held. */
  connect(): void {
    if (this.#server || this.#holds.size === 2) return;
    this.#server = connect({ port: this.#targetPort, host: "127.0.0.1", noDelay: true, allowHalfOpen: true });
    this.#toServer(this.#server);
    this.#carry(this.#server, "down")(this.#client);
  }

  reset(): void {
    this.#closed.abort();
    for (const socket of [this.#client, this.#server]) {
      if (socket?.readyState === "open" && !socket.destroyed) socket.resetAndDestroy();
      else socket?.destroy();
    }
    this.#onClosed();
  }

  /** Starts to queue what `from` sends. The returned function starts the delivery. */
  #carry(from: Socket, direction: Direction): (to: Socket) => void {
    const queue: { content: Buffer | "end" | "error"; at: number }[] = [];
    let queuedBytes = 0;
    let wake = () => {};
    const enqueue = (content: Buffer | "end" | "error") => {
      queue.push({ content, at: performance.now() });
      wake();
    };
    from.on("end", () => enqueue("end")).on("error", () => enqueue("error"));
    from.on("data", (chunk: Buffer) => {
      this.#noteAnswerSize(direction, chunk.length);
      queuedBytes += chunk.length;
      if (queuedBytes > WINDOW_BYTES) from.pause();
      enqueue(chunk);
    });

    const deliver = async (to: Socket) => {
      for (;;) {
        const next = queue.shift();
        if (!next) {
          await new Promise<void>((resolve) => {
            wake = resolve;
          });
          continue;
        }
        const wait = next.at + this.#wire.delayMs - performance.now();
        if (wait > 0) await sleep(wait, undefined, { signal: this.#closed.signal });
        while (this.#holds.has(direction)) await this.#holds.get(direction)?.released;
        if (next.content === "error") return;
        if (next.content === "end") {
          await new Promise<void>((resolve) => to.end(resolve));
          if (from.writableFinished || from.destroyed) return;
          continue;
        }
        await this.#write(to, direction, next.content);
        queuedBytes -= next.content.length;
        if (queuedBytes <= WINDOW_BYTES) from.resume();
      }
    };
    const finish = () => this.reset();
    return (to) => void deliver(to).then(finish, finish);
  }

  async #write(to: Socket, direction: Direction, chunk: Buffer): Promise<void> {
    const { signal } = this.#closed;
    for (let rest = chunk; rest.length; ) {
      const size = await this.#wire.transmit(direction, rest.length);
      while (this.#holds.has(direction)) await this.#holds.get(direction)?.released;
      signal.throwIfAborted();
      if (direction === "down") this.#bytesDown += size;
      if (this.#bytesDown > this.#wire.dropAfter) throw new Error("the connection has carried its share");
      this.#wire.count(direction, size);
      if (!to.write(rest.subarray(0, size))) await once(to, "drain", { signal });
      rest = rest.subarray(size);
    }
  }

  #noteAnswerSize(direction: Direction, bytes: number): void {
    const at = performance.now();
    const earlier = at - this.#answer.at < ANSWER_GAP_MS ? this.#answer.bytes : 0;
    this.#answer = { bytes: direction === "down" ? earlier + bytes : 0, at };
    if (this.#answer.bytes > this.#wire.stallAbove) this.hold();
  }
}
