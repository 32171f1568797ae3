/**
 * Makes gRPC calls to etcd on one HTTP/2 connection. A call has no deadline: it fails only when etcd has sent no byte
 * for a while. The usual gRPC client cannot do that, because it reports whole messages only and hides its socket.
 */
import { type ClientHttp2Session, type ClientHttp2Stream, connect, type IncomingHttpHeaders } from "node:http2";
import { connect as connectTcp, isIP, type Socket } from "node:net";
import { connect as connectTls } from "node:tls";
import { addressOf, Emitter, messageOf } from "../../base/index.js";
import { destroySoon, tlsTrustOptions } from "../../cloud/index.js";

export interface TlsCredentials {
  ca: string;
  cert?: string;
  key?: string;
}

export class EtcdError extends Error {}

/** Silence is counted in ticks, so that a pause of the hub itself is not blamed on etcd. */
const SILENCE = { tickMs: 500, ticks: 10 };
/** A gRPC message begins with one byte of flags and four of length. */
const PREFIX_BYTES = 5;
const MAX_MESSAGE_BYTES = 64 * 1024 * 1024;
/** Every other call asks etcd to fail it at once while the voter knows no leader. */
const NEEDS_NO_LEADER = /\/(Status|MemberList)$/;

export class EtcdConnection {
  /** Emits after each tick in which bytes arrived. */
  readonly progressed = new Emitter();
  /** Resolves once etcd has sent its HTTP/2 settings. */
  readonly ready: Promise<void>;
  private readonly socket: Socket;
  private readonly session: ClientHttp2Session;
  private readonly ticker: NodeJS.Timeout;
  private readonly closed = new Emitter<[EtcdError]>();
  private failure: EtcdError | undefined;
  private silence = { bytesRead: 0, ticks: 0 };
  /** How many responses are outstanding. The HTTP/2 settings count as the first. */
  private pendingCalls = 1;

  constructor(url: URL, tls: TlsCredentials | undefined) {
    const { host, port } = addressOf(url);
    this.socket = connectTcp({ host, port, noDelay: true });
    const secure = tls && { ...tls, ...tlsTrustOptions(tls.ca), ...(!isIP(host) && { servername: host }) };
    const stream = secure ? connectTls({ ...secure, socket: this.socket, host, ALPNProtocols: ["h2"] }) : this.socket;
    this.session = connect(url, { createConnection: () => stream });
    for (const part of [this.socket, stream, this.session]) part.on("error", (error) => this.close(messageOf(error)));
    this.session.on("close", () => this.close("it closed the connection"));
    this.ticker = setInterval(() => this.tick(), SILENCE.tickMs);
    this.ready = new Promise((resolve, reject) => {
      this.closed.add(reject);
      this.session.once("remoteSettings", () => {
        this.pendingCalls--;
        resolve();
      });
    });
  }

  get isClosed(): boolean {
    return this.failure !== undefined;
  }

  close(cause = "the connection was closed"): void {
    if (this.failure) return;
    this.failure = new EtcdError(cause);
    clearInterval(this.ticker);
    this.closed.emit(this.failure);
    destroySoon(this.session);
    this.socket.destroy();
  }

  /** Makes a unary call. `send` writes the request. */
  async call(path: string, send: (stream: ClientHttp2Stream) => unknown, signal?: AbortSignal): Promise<Buffer> {
    let answer: Buffer | undefined;
    const onMessage = (message: Buffer): void => {
      answer = message;
    };
    this.pendingCalls++;
    await this.stream(path, send, onMessage, signal).finally(() => this.pendingCalls--);
    if (!answer) throw new EtcdError("etcd ended a call with no answer");
    return answer;
  }

  /** Makes a streaming call. Resolves when etcd ends it with success, and rejects when `signal` aborts. */
  async stream(
    path: string,
    send: (stream: ClientHttp2Stream) => unknown,
    onMessage: (message: Buffer) => void,
    signal?: AbortSignal,
  ): Promise<void> {
    signal?.throwIfAborted();
    if (this.failure) throw this.failure;
    if (this.session.closed || this.session.destroyed) throw new EtcdError("it closed the connection");
    const headers = { ":method": "POST", ":path": path, "content-type": "application/grpc", te: "trailers" };
    const stream = this.session.request({ ...headers, ...(!NEEDS_NO_LEADER.test(path) && { hasleader: "true" }) });
    const cleanups: (() => void)[] = [() => destroySoon(stream)];
    await new Promise<void>((resolve, reject) => {
      const fail = (error: unknown): void => reject(this.failure ?? new EtcdError(messageOf(error)));
      const abort = (): void => reject(signal?.reason);
      signal?.addEventListener("abort", abort);
      cleanups.push(this.closed.add(reject), () => signal?.removeEventListener("abort", abort));
      let outcome: IncomingHttpHeaders = {};
      const recordHeaders = (received: IncomingHttpHeaders): void => {
        outcome = received;
      };
      const split = messageSplitter(onMessage);
      stream.on("response", recordHeaders).on("trailers", recordHeaders).on("error", fail);
      stream.on("data", (chunk: Buffer) => {
        try {
          split(chunk);
        } catch (error) {
          fail(error);
        }
      });
      stream.on("end", () => (outcome["grpc-status"] === "0" ? resolve() : fail(causeIn(outcome))));
      stream.on("close", () => fail(causeIn(outcome)));
      Promise.resolve(send(stream)).catch(fail);
    }).finally(() => {
      for (const cleanup of cleanups) cleanup();
    });
  }

  private tick(): void {
    const { bytesRead } = this.socket;
    const hasMoved = bytesRead !== this.silence.bytesRead;
    this.silence = { bytesRead, ticks: hasMoved || this.pendingCalls === 0 ? 0 : this.silence.ticks + 1 };
    if (hasMoved) this.progressed.emit();
    if (this.silence.ticks >= SILENCE.ticks)
      this.close(`no answer within ${(SILENCE.ticks * SILENCE.tickMs) / 1000} s`);
  }
}

export function frameMessage(message: Buffer): Buffer {
  const prefix = Buffer.alloc(PREFIX_BYTES);
  prefix.writeUInt32BE(message.length, 1);
  return Buffer.concat([prefix, message]);
}

function causeIn(outcome: IncomingHttpHeaders): string {
  return String(outcome["grpc-message"] ?? "it ended a call with no gRPC status");
}

/** Returns a function that takes a stream's chunks, and calls `onMessage` with each whole message. */
function messageSplitter(onMessage: (message: Buffer) => void): (chunk: Buffer) => void {
  let chunks: Buffer[] = [];
  let [buffered, needed] = [0, PREFIX_BYTES];
  return (chunk) => {
    chunks.push(chunk);
    buffered += chunk.length;
    if (buffered < needed) return;
    let rest = Buffer.concat(chunks);
    for (;;) {
      needed = PREFIX_BYTES + (rest.length < PREFIX_BYTES ? 0 : rest.readUInt32BE(1));
      if (needed > MAX_MESSAGE_BYTES) throw new Error("it sent a message that is too large");
      if (rest.length < needed) break;
      onMessage(rest.subarray(PREFIX_BYTES, needed));
      rest = rest.subarray(needed);
    }
    [chunks, buffered] = [[rest], rest.length];
  };
}
