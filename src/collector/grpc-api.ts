import { once } from "node:events";
import type { TLSSocket } from "node:tls";
import {
  type handleUnaryCall,
  Server,
  ServerCredentials,
  type ServerDuplexStream,
  type ServerWritableStream,
} from "@grpc/grpc-js";
import { nodeNamedBy } from "../cloud/index.js";
import { type FleetEvent, fleetService, MAX, methodOf, type Reply, reportingService } from "../fleet-api/index.js";
import { admitCertificate, type Groups, type Role } from "./access.js";
import type { Fleet, WatchRequest } from "./fleet.js";
import type { Intake } from "./intake.js";
import { RequestError } from "./request-error.js";

const OPTIONS = {
  "grpc.max_receive_message_length": MAX.reportBytes,
  /** A hub uses one, and a reader a few. */
  "grpc.max_concurrent_streams": 32,
  "grpc.max_connection_idle_ms": 60_000,
  /** Heartbeats tell who is silent. These only free what a vanished peer holds, and so can be rare. */
  "grpc.keepalive_time_ms": 300_000,
  "grpc.keepalive_timeout_ms": 60_000,
  "grpc.enable_channelz": 0,
};
/** A hub sends no report before it has read the last reply. */
const MAX_UNREAD_REPLIES = 64;
const NODE_NAME = /^[a-z0-9][-a-z0-9.]{0,252}$/;

/** Both gRPC services. */
export class GrpcApi {
  private readonly server = new Server(OPTIONS);
  /** TLS is the entrance's. */
  private readonly injector = this.server.createConnectionInjector(ServerCredentials.createInsecure());
  /** By gRPC's name for their peer, since a call does not give its socket. */
  private readonly sockets = new Map<string, TLSSocket>();

  constructor(
    private readonly intake: Intake,
    private readonly fleet: Fleet,
    private readonly groups: Groups,
  ) {
    // A report is decoded only once its sender's allowance has covered it.
    const Connect = { ...methodOf(reportingService(), "Connect"), requestDeserialize: (bytes: Buffer) => bytes };
    this.server.addService({ Connect }, { Connect: this.connect.bind(this) });
    type Named = { name: string };
    this.server.addService(fleetService(), {
      List: this.unary("reader", fleet.list.bind(fleet)),
      Watch: this.watch.bind(this),
      Get: this.unary("reader", ({ name }: Named) => fleet.get(name)),
      Groups: this.unary("reader", fleet.groups.bind(fleet)),
      Workloads: this.unary("reader", fleet.workloads.bind(fleet)),
      Pods: this.unary("reader", fleet.pods.bind(fleet)),
      Outages: this.unary("reader", fleet.outages.bind(fleet)),
      Snapshot: this.unary("operator", ({ name }: Named) => fleet.ask(name, "snapshot")),
      Check: this.unary("operator", ({ name }: Named) => fleet.ask(name, "check")),
      Retire: this.unary("operator", ({ name }: Named) => fleet.retire(name)),
    });
  }

  /** Takes a connection whose client's certificate has been verified. */
  take(socket: TLSSocket): void {
    const peer = `${socket.remoteAddress}:${socket.remotePort}`;
    this.sockets.set(peer, socket);
    socket.once("close", () => this.sockets.get(peer) === socket && this.sockets.delete(peer));
    this.injector.injectConnection(socket);
  }

  close(): void {
    this.server.forceShutdown();
  }

  private connect(call: ServerDuplexStream<Buffer, Partial<Reply>>): void {
    const certificate = call.getAuthContext()?.sslPeerCertificate;
    const name = nodeNamedBy(certificate ?? {}) ?? "";
    const socket = this.sockets.get(call.getPeer());
    const end = (why: unknown): void => void call.emit("error", why);
    try {
      if (!NODE_NAME.test(name)) throw new RequestError("forbidden", "only a node's certificate may report");
      const { receive, closed } = this.intake.accept(name, Date.parse(certificate?.valid_to ?? ""), {
        send: (reply) => call.write(reply) || call.writableLength < MAX_UNREAD_REPLIES,
        end,
        bytesRead: () => socket?.bytesRead ?? 0,
      });
      call.on("data", receive).on("cancelled", closed);
      call.on("end", () => {
        closed();
        call.end();
      });
    } catch (error) {
      end(error);
    }
  }

  private unary<Request>(role: Role, answer: (request: Request) => unknown): handleUnaryCall<Request, unknown> {
    return async (call, respond) => {
      try {
        admitCertificate(call.getAuthContext()?.sslPeerCertificate, this.groups, role);
        respond(null, await answer(call.request));
      } catch (error) {
        respond(error as Error);
      }
    };
  }

  private async watch(call: ServerWritableStream<WatchRequest, FleetEvent>): Promise<void> {
    const gone = new AbortController();
    call.on("cancelled", () => gone.abort());
    try {
      for await (const event of this.watchFor(call, gone.signal)) {
        if (!call.write(event)) await once(call, "drain", { signal: gone.signal });
      }
    } catch (error) {
      if (!gone.signal.aborted) call.emit("error", error);
    }
  }

  private async *watchFor(
    call: ServerWritableStream<WatchRequest, FleetEvent>,
    signal: AbortSignal,
  ): AsyncGenerator<FleetEvent> {
    const certificate = call.getAuthContext()?.sslPeerCertificate;
    admitCertificate(certificate, this.groups, "reader");
    const validUntil = Date.parse(certificate?.valid_to ?? "");
    for await (const event of this.fleet.watch(call.request, signal)) {
      if (Date.now() > validUntil) throw new RequestError("unauthenticated", "the certificate has expired");
      yield event;
    }
  }
}
