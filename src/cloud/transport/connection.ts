import type { Socket } from "node:net";
import type { TLSSocket } from "node:tls";
import { addressOf, Bag, Emitter } from "../../base/index.js";
import { type CloudResponse, type CredentialMode, type Credentials, LinkError, type LinkFailure } from "../contract.js";
import { hasLostPeer } from "./dial.js";
import { failureToConnect, handshake, type Route } from "./handshake.js";
import { openHttp1 } from "./http1.js";
import { openHttp2 } from "./http2.js";
import { type Outgoing, type Transport, UpstreamStream } from "./upstream-stream.js";

/** `probes` carries nothing else: for good over HTTP/1.1, else for one probe. `upgrade` is handed to its user once open. */
export type Purpose = "requests" | "probes" | "upgrade";

export interface ConnectionEvents {
  /** It, or a request on it, failed by no wish of ours. */
  onTrouble(error: LinkError): void;
  onClosed(connection: Connection): void;
  /** The server was silent this long before it answered something that takes it no time. */
  onRoundTrip(ms: number): void;
  /** A request got its headers after this long. */
  onResponseTime(ms: number): void;
}

/** One TCP connection of one speaker, from the dial on, and the record of how long it has been silent. */
export class Connection {
  /** Rejects with a `LinkError`. */
  readonly opened: Promise<Socket>;
  readonly streams = new Bag<UpstreamStream>();
  /** Tells the requests that wait for it to open that they should wait no longer. */
  readonly overdue = new Emitter<[LinkError]>();
  /** It was too slow to open. No request waits for it, but it joins the pool if it does open. */
  isOverdue = false;
  ageMs = 0;
  unusedMs = 0;
  silentMs = 0;
  /** The part of the silence during which the server owed us bytes. */
  owingMs = 0;
  /** The silence since a ping or a handshake message, which a live connection answers in one round trip. */
  unansweredMs: number | undefined = 0;
  /**
   * How long the server has owed a reply. Unlike `owingMs`, this ignores watch events, because they keep coming when
   * nothing that we send arrives.
   */
  replyOwedMs = 0;
  /** Whether the last tick brought proof that the server receives what we send. */
  gotReply = false;
  /** Set once it takes no more requests, as its credentials were replaced. */
  retiredMs: number | undefined;
  private phase: "opening" | "open" | "closed" = "opening";
  private tcp: Socket | undefined;
  private transport: Transport | undefined;
  private heardBytes = 0;
  /** How many bytes had arrived when the last request was sent. */
  private askedAtBytes = -1;
  /** This outlives its request, as `askedAtBytes` does. */
  private awaitsReply = false;
  private repliedSinceTick = false;
  private readonly closing = new AbortController();

  constructor(
    readonly credentialMode: CredentialMode,
    public purpose: Purpose,
    route: Route,
    credentials: Credentials,
    private readonly events: ConnectionEvents,
  ) {
    this.opened = this.open(route, credentials).catch((error) => {
      this.lose(failureToConnect(error, "unreachable"));
      throw this.closing.signal.reason;
    });
  }

  get opening(): boolean {
    return this.phase === "opening";
  }

  get dialling(): boolean {
    return this.tcp === undefined;
  }

  get isHttp1(): boolean {
    return this.transport !== undefined && !this.transport.ping;
  }

  get hasRoom(): boolean {
    return this.phase === "open" && this.retiredMs === undefined && this.streams.size < this.capacity;
  }

  get wireBytes(): { sent: number; received: number } {
    return { sent: this.tcp?.bytesWritten ?? 0, received: this.tcp?.bytesRead ?? 0 };
  }

  private get capacity(): number {
    return this.transport?.capacity() ?? 0;
  }

  send(request: Outgoing): Promise<CloudResponse> {
    if (!this.transport || !this.hasRoom) throw new LinkError("reset", false, "the connection closed as it opened");
    const sentAt = this.ageMs;
    const onAnswer = (): void => {
      this.noteReply();
      // HTTP/1.1 has no ping, so a probe measures the round trip.
      if (this.isHttp1 && this.purpose === "probes") this.events.onRoundTrip(this.ageMs - sentAt);
      this.events.onResponseTime(this.ageMs - sentAt);
    };
    const upstream = new UpstreamStream(request, onAnswer, (error) => {
      leave();
      if (error instanceof LinkError && this.phase === "open") this.events.onTrouble(error);
    });
    const leave = this.streams.add(upstream);
    this.askedAtBytes = this.tcp?.bytesRead ?? 0;
    this.unusedMs = 0;
    this.awaitsReply = true;
    upstream.start(this.transport);
    return upstream.response;
  }

  ping(): void {
    if (!this.transport?.ping || this.unansweredMs !== undefined) return;
    this.unansweredMs = 0;
    this.awaitsReply = true;
    this.transport.ping(() => this.noteReply());
  }

  /** Moves its clocks on, and says whether any byte has arrived since the last call. */
  tick(ms: number): boolean {
    this.ageMs += ms;
    this.unusedMs = this.streams.size > 0 || this.opening || this.purpose === "upgrade" ? 0 : this.unusedMs + ms;
    if (this.retiredMs !== undefined) this.retiredMs += ms;
    const received = this.tcp?.bytesRead ?? 0;
    this.tickReplies(ms, received > this.heardBytes);
    if (received > this.heardBytes) {
      if (this.unansweredMs !== undefined) this.events.onRoundTrip(this.unansweredMs);
      this.heardBytes = received;
      this.silentMs = this.owingMs = 0;
      this.unansweredMs = this.opening ? 0 : undefined;
      return true;
    }
    this.silentMs += ms;
    if (this.unansweredMs !== undefined) this.unansweredMs += ms;
    // This outlives its request, so that clients who give up quickly still reveal a black hole.
    const asked = this.askedAtBytes === received;
    const owing = asked || this.unansweredMs !== undefined || [...this.streams].some((each) => each.waiting);
    this.owingMs = owing ? this.owingMs + ms : 0;
    if (owing && this.transport?.ping && this.tcp && hasLostPeer(this.tcp))
      this.lose(new LinkError("reset", true, "the connection was reset"));
    return false;
  }

  /** Fails the requests that wait for it to open. The attempt itself goes on. */
  markOverdue(error: LinkError): void {
    this.isOverdue = true;
    this.overdue.emit(error);
  }

  /** Closes it at once. Whatever it carries fails with a `LinkError`. */
  drop(failure: LinkFailure, detail: string): void {
    if (this.phase === "closed") return;
    this.phase = "closed";
    this.events.onClosed(this);
    for (const upstream of this.streams) upstream.fail(new LinkError(failure, true, detail));
    this.closing.abort(new LinkError(failure, false, detail));
    this.transport?.close();
    this.tcp?.destroy();
  }

  private noteReply(): void {
    this.repliedSinceTick = true;
    this.awaitsReply = false;
    this.replyOwedMs = 0;
  }

  private tickReplies(ms: number, heard: boolean): void {
    if (heard && this.bytesAreReplies()) this.noteReply();
    this.gotReply = this.repliedSinceTick;
    this.repliedSinceTick = false;
    const owed = this.awaitsReply || [...this.streams].some((each) => each.waiting);
    this.replyOwedMs = owed && !this.gotReply ? this.replyOwedMs + ms : 0;
  }

  /** The bytes of a handshake, a download or an upload's acknowledgements count as replies. */
  private bytesAreReplies(): boolean {
    return !this.transport || [...this.streams].some((each) => each.transferring);
  }

  private lose(error: LinkError): void {
    if (this.phase === "closed") return;
    // HTTP/1.1 and upgraded connections end all the time. An HTTP/2 one should not.
    const unexpected = this.opening || this.streams.size > 0 || this.transport?.ping !== undefined;
    this.drop(error.failure, error.message);
    if (unexpected) this.events.onTrouble(error);
  }

  private async open(route: Route, credentials: Credentials): Promise<Socket> {
    const { signal } = this.closing;
    const onError = (error: unknown): void => this.lose(failureToConnect(error, "reset"));
    const tcp = await route.dial(addressOf(route.proxy ?? route.url), signal);
    this.tcp = tcp;
    tcp.on("error", () => {});
    if (signal.aborted) tcp.destroy();
    signal.throwIfAborted();
    this.unansweredMs = 0;
    // A turn later, so that the layers above can first deliver the last bytes, or a better reason.
    tcp.once("close", () => setImmediate(onError, tcp.errored ?? new Error("the connection was closed")));
    const protocols = this.purpose === "upgrade" ? ["http/1.1"] : ["h2", "http/1.1"];
    const socket = await handshake(tcp, route, credentials, protocols, signal);
    if ((socket as TLSSocket).alpnProtocol === "h2")
      this.transport = await openHttp2(socket, route.url, signal, onError);
    else if (this.purpose !== "upgrade") this.transport = await openHttp1(socket, route.url);
    signal.throwIfAborted();
    this.events.onRoundTrip(this.unansweredMs ?? 0);
    this.phase = "open";
    this.isOverdue = false;
    this.unansweredMs = undefined;
    return socket;
  }
}
