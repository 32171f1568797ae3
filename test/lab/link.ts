import { once } from "node:events";
import { createServer, type Server, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { type Direction, LinkConnection, type Wire } from "./link-connection.js";
import { freePort } from "./ports.js";

/** A slow link sends this many pieces a second, so that bytes keep moving and connections take turns. */
const PIECES_PER_SECOND = 20;

/** One address in the cloud, as the node reaches it over a link. */
export interface Destination {
  /** The port that the node dials, on the link's host. */
  readonly port: number;
  /** May be changed: later connections then reach another server at the same address. */
  targetPort: number;
}

/** The line between a node and the cloud: a TCP relay to a loopback port, which can fail as real lines do. */
export class Link implements Wire, Destination {
  /** Bytes delivered to the server, TLS included. */
  bytesUp = 0;
  /** Bytes delivered to the client. */
  bytesDown = 0;
  /** Connections accepted so far. */
  connections = 0;
  delayMs = 0;
  stallAbove = Number.POSITIVE_INFINITY;
  dropAfter = Number.POSITIVE_INFINITY;
  readonly url: string;
  #bytesPerSecond = Number.POSITIVE_INFINITY;
  #busyUntil = { up: 0, down: 0 };
  /** The directions in which a new connection delivers nothing. */
  #stalled: Direction[] = [];
  readonly #open = new Map<LinkConnection, Destination>();
  readonly #listeners = new Map<Destination, Server>();

  constructor(
    public targetPort: number,
    readonly host: string,
    readonly port: number,
  ) {
    this.url = `https://${host}:${port}`;
    this.#add(this);
  }

  /** The link's own port, and those added with `alsoTo`. */
  get destinations(): Destination[] {
    return [...this.#listeners.keys()];
  }

  /** Carries a second address, such as a gateway's. It shares the link's faults, bandwidth and counters. */
  async alsoTo(targetPort: number): Promise<Destination> {
    const destination = { port: await freePort(), targetPort };
    this.#add(destination);
    if (this.#listeners.get(this)?.listening) await this.#listen();
    return destination;
  }

  get bytes(): number {
    return this.bytesUp + this.bytesDown;
  }

  get openConnections(): number {
    return this.#open.size;
  }

  /** Held connections are left out, because the news of their end cannot cross. */
  liveConnectionsTo(destination: Destination): number {
    return [...this.#open].filter(([connection, to]) => to === destination && !connection.isHeld).length;
  }

  /** Resets every connection and refuses new ones. */
  async cut(): Promise<void> {
    for (const listener of this.#listeners.values()) if (listener.listening) listener.close();
    for (const connection of this.#open.keys()) connection.reset();
  }

  /** Accepts connections and bytes, and delivers nothing. */
  async blackHole(): Promise<void> {
    this.#stalled = ["up", "down"];
    for (const connection of this.#open.keys()) connection.hold();
    await this.#listen();
  }

  /** Delivers nothing in one direction: "up" is towards the server. The other direction keeps working. */
  async stallOneWay(direction: Direction, connections: "all" | "existing" | "new" = "all"): Promise<void> {
    if (connections !== "existing") this.#stalled = [...new Set([...this.#stalled, direction])];
    if (connections !== "new") for (const connection of this.#open.keys()) connection.hold([direction]);
    await this.#listen();
  }

  /** Ends every fault, slowness included. Connections that were held carry on. */
  async restore(): Promise<void> {
    const listening = this.restoreNewConnectionsOnly();
    for (const connection of this.#open.keys()) connection.release();
    await listening;
  }

  /** As after a router has lost its state: held connections stay open and silent. */
  async restoreNewConnectionsOnly(): Promise<void> {
    this.#stalled = [];
    this.stallAbove = Number.POSITIVE_INFINITY;
    this.dropAfter = Number.POSITIVE_INFINITY;
    this.slow({});
    await this.#listen();
  }

  /** The rate is shared by all connections. Rate and delay hold for each direction. */
  slow({ bytesPerSecond = Number.POSITIVE_INFINITY, delayMs = 0 }): void {
    this.#bytesPerSecond = bytesPerSecond;
    this.delayMs = delayMs;
  }

  /** As with a wrong MTU: small exchanges work, and a connection freezes at its first bigger answer. */
  stallAnswersAbove(bytes: number): void {
    this.stallAbove = bytes;
  }

  /** As some mobile networks do: each connection is reset once it has delivered this much to the client. */
  dropConnectionsAfter(bytes: number): void {
    this.dropAfter = bytes;
  }

  resetCounters(): void {
    this.bytesUp = 0;
    this.bytesDown = 0;
    this.connections = 0;
  }

  stop(): Promise<void> {
    return this.cut();
  }

  async transmit(direction: Direction, bytes: number): Promise<number> {
    if (this.#bytesPerSecond === Number.POSITIVE_INFINITY) return bytes;
    const size = Math.min(bytes, Math.ceil(this.#bytesPerSecond / PIECES_PER_SECOND));
    const now = performance.now();
    this.#busyUntil[direction] = Math.max(now, this.#busyUntil[direction]) + (size / this.#bytesPerSecond) * 1000;
    await sleep(this.#busyUntil[direction] - now);
    return size;
  }

  count(direction: Direction, bytes: number): void {
    if (direction === "up") this.bytesUp += bytes;
    else this.bytesDown += bytes;
  }

  async #listen(): Promise<void> {
    const closed = [...this.#listeners].filter(([, listener]) => !listener.listening);
    await Promise.all(closed.map(([{ port }, listener]) => once(listener.listen(port, this.host), "listening")));
  }

  #add(destination: Destination): void {
    const accept = (socket: Socket) => this.#accept(socket, destination);
    this.#listeners.set(destination, createServer({ noDelay: true, allowHalfOpen: true }, accept));
  }

  #accept(socket: Socket, destination: Destination): void {
    this.connections++;
    const connection = new LinkConnection(socket, destination.targetPort, this, () => this.#open.delete(connection));
    this.#open.set(connection, destination);
    connection.hold(this.#stalled);
    connection.connect();
  }
}

export async function startLink(targetPort: number, host = "127.0.0.1"): Promise<Link> {
  const link = new Link(targetPort, host, await freePort());
  await link.restore();
  return link;
}
