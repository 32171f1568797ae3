import type { Http2Session, Http2Stream } from "node:http2";
import type { Socket } from "node:net";
import { Duplex } from "node:stream";
import { Cancellation, sleep, waitAtMost } from "../base/index.js";
import { destroySoon, hasLostPeer } from "../cloud/index.js";
import { Pacer } from "./tunnel-pacer.js";

/** Node reopens this window as data arrives, read or not, so it only has to cover what is in flight. */
const CONNECTION_WINDOW_BYTES = 4 * 1024 * 1024;
/** A check pings after one step of silence. */
const CHECK_STEP_MS = 1_000;
/** The connection is closed after this silence. It is twice what kubelet allows a heartbeat. */
const DEAD_MS = 20_000;
/** A write reaches the socket within a turn of the event loop, unless its tunnel's reader has stopped. */
const FLUSH_MS = 50;
/** Once one end of a tunnel has gone, the other gets this long to take the last bytes. */
const LINGER_MS = 60_000;

/** Either end of the connection that carries a node's tunnels. */
export class TunnelConnection {
  /** Aborts when the connection has closed. */
  readonly closed = new Cancellation();
  /** When a check last found the peer alive, in ms since 1970. */
  heardAt = Date.now();
  tunnels = 0;
  private check: { startedAt: number; bytesRead: number } | undefined;
  private checkPing: Promise<void> | undefined;
  private resetWatch: Promise<void> | undefined;
  private lastWrite: Promise<unknown> = Promise.resolve();
  private readonly pacer = new Pacer(async () => {
    // HTTP/2 would let the ping overtake data that is not in the socket yet.
    await waitAtMost(FLUSH_MS, this.lastWrite);
    this.expectBytes();
    await this.ping();
  });

  /** A quiet connection is checked every `checkMs`. */
  constructor(
    private readonly session: Http2Session,
    private readonly socket: Socket,
    checkMs: number,
  ) {
    const timer = setInterval(() => this.expectBytes(), checkMs);
    const onClose = (): void => {
      clearInterval(timer);
      this.close();
    };
    socket.on("error", onClose).once("close", onClose);
    session.on("error", onClose).once("close", onClose);
    session.once("remoteSettings", () => {
      if (session.destroyed) return;
      session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
      void this.ping();
    });
  }

  get roundTripMs(): number {
    return this.pacer.roundTripMs;
  }

  /** How long bytes have been expected, and none has come. */
  get silentMs(): number {
    const { check } = this;
    return check?.bytesRead === this.socket.bytesRead ? performance.now() - check.startedAt : 0;
  }

  /** Checks that the peer is alive, and closes the connection if not. It costs nothing while bytes arrive anyway. */
  expectBytes(): void {
    if (this.silentMs > 0 || this.closed.aborted) return;
    const isWatching = this.check !== undefined;
    if (isWatching) this.heardAt = Date.now();
    this.check = { startedAt: performance.now(), bytesRead: this.socket.bytesRead };
    if (!isWatching) void this.watchSilence();
  }

  close(): void {
    if (this.closed.aborted) return;
    if (this.silentMs < CHECK_STEP_MS) this.heardAt = Date.now();
    this.closed.abort();
    destroySoon(this.session);
    setImmediate(() => this.socket.destroy());
  }

  /** Counts `stream` as a tunnel, and paces what is written to it. `onWrite` is called before each write. */
  tunnelOf(stream: Http2Stream, onWrite?: () => void): Duplex {
    const tunnel = new Duplex({
      read: () => void stream.resume(),
      write: (chunk, _, done) => {
        onWrite?.();
        this.write(stream, chunk).then(() => done(), done);
      },
      final: (done) => {
        stream.end();
        done();
      },
      destroy: (error, done) => {
        destroySoon(stream);
        done(error);
      },
    });
    this.tunnels++;
    this.resetWatch ??= this.watchForReset();
    stream.on("error", ignore).on("end", () => {
      tunnel.push(null);
      // Node would keep a stream that was reset until its last write has been sent, which is never.
      if (stream.closed) destroySoon(stream);
    });
    stream.on("data", (chunk) => tunnel.push(chunk) || stream.pause());
    stream.once("close", () => {
      this.tunnels--;
      // A stream that ended in order may have left bytes in the tunnel's buffer.
      if (stream.readableEnded && !tunnel.readableEnded) tunnel.once("end", () => tunnel.destroy());
      else tunnel.destroy();
    });
    return tunnel.on("error", ignore);
  }

  private async write(stream: Http2Stream, chunk: Buffer): Promise<void> {
    for (let rest = chunk; rest.length > 0; ) {
      const size = await this.pacer.take(rest.length);
      // A write after the peer's reset would destroy the stream, with what it has not delivered yet.
      if (!stream.writable || stream.closed) return;
      this.lastWrite = new Promise((written) => stream.write(rest.subarray(0, size), written));
      await this.lastWrite;
      rest = rest.subarray(size);
    }
  }

  /** node:http2 can miss a reset that arrives during a write, so the kernel is asked while tunnels are open. */
  private async watchForReset(): Promise<void> {
    do {
      await sleep(CHECK_STEP_MS, this.closed);
      if (!this.closed.aborted && hasLostPeer(this.socket)) this.close();
    } while (this.tunnels > 0 && !this.closed.aborted);
    this.resetWatch = undefined;
  }

  private async watchSilence(): Promise<void> {
    while (!this.closed.aborted) {
      await sleep(CHECK_STEP_MS, this.closed);
      if (this.silentMs === 0) break;
      if (this.silentMs > DEAD_MS) return this.close();
      if (this.silentMs < CHECK_STEP_MS / 2) continue;
      this.checkPing ??= this.ping().then(() => {
        this.checkPing = undefined;
      });
    }
    if (!this.closed.aborted) this.heardAt = Date.now();
    this.check = undefined;
  }

  /** Resolves at the answer, or when the connection is lost. */
  private ping(): Promise<void> {
    return new Promise((resolve) => {
      if (this.session.destroyed) return resolve();
      const isIdle = this.tunnels === 0;
      this.session.ping((error, ms) => {
        // A cancelled ping confirms nothing, so data must not go on.
        if (error) this.close();
        else this.pacer.roundTripMs = isIdle ? ms : Math.min(ms, this.pacer.roundTripMs);
        resolve();
      });
    });
  }
}

/** Passes bytes both ways until both ends have closed. `caller` is the end that leads to the API server. */
export function joinStreams(caller: Duplex, target: Duplex): void {
  const finish = (stream: Duplex): void => {
    if (stream.destroyed) return;
    // Its peer may take no more until its own output is read.
    stream.unpipe().resume();
    const timer = setTimeout(() => stream.destroy(), LINGER_MS);
    stream.once("close", () => clearTimeout(timer)).end(() => stream.destroy());
  };
  for (const [from, to] of [
    [caller, target],
    [target, caller],
  ] as const) {
    if (from.destroyed) finish(to);
    else
      from
        .on("error", ignore)
        .once("close", () => finish(to))
        .pipe(to);
  }
  // The API server never closes only its own direction, so a target that stays open is not waited for.
  caller.once("end", () => finish(caller));
}

function ignore(): void {}
