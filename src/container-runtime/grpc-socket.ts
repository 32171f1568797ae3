/** Makes unary gRPC calls on a Unix socket. The usual gRPC client would add megabytes to every autonomous node. */
import { type ClientHttp2Session, connect, type IncomingHttpHeaders } from "node:http2";
import { connect as connectSocket } from "node:net";

/** A gRPC message begins with one byte of flags and four of length. */
const PREFIX_BYTES = 5;
/** Kubelet's own limit. */
const MAX_ANSWER_BYTES = 16 * 1024 * 1024;
/** The calls of one check share a connection, which is closed between checks. */
const IDLE_MS = 2_000;

export class GrpcSocket {
  private connection: Promise<ClientHttp2Session> | undefined;

  constructor(private readonly findPath: () => Promise<string>) {}

  async call(method: string, request: Buffer, timeoutMs: number): Promise<Buffer> {
    const session = await this.session();
    const headers = { ":method": "POST", ":path": method, "content-type": "application/grpc", te: "trailers" };
    const stream = session.request(headers);
    const timer = setTimeout(() => stream.destroy(new Error("it did not answer in time")), timeoutMs);
    let outcome: IncomingHttpHeaders = {};
    for (const event of ["response", "trailers"])
      stream.on(event, (received) => {
        outcome = received;
      });
    const prefix = Buffer.alloc(PREFIX_BYTES);
    prefix.writeUInt32BE(request.length, 1);
    stream.end(Buffer.concat([prefix, request]));

    const chunks: Buffer[] = [];
    let length = 0;
    try {
      for await (const chunk of stream) {
        length += chunk.length;
        if (length > MAX_ANSWER_BYTES) throw new Error("its answer is too large");
        chunks.push(chunk);
      }
    } catch (error) {
      // A stream that fails with its connection has the socket's error as its cause.
      throw (error as Error).cause ?? error;
    } finally {
      clearTimeout(timer);
    }
    if (outcome["grpc-status"] !== "0") throw new Error(String(outcome["grpc-message"] ?? "it does not speak gRPC"));
    return Buffer.concat(chunks).subarray(PREFIX_BYTES);
  }

  private async session(): Promise<ClientHttp2Session> {
    const { connection } = this;
    const open = await connection?.catch(() => undefined);
    if (open && !open.closed && !open.destroyed) return open;
    if (!this.connection || this.connection === connection) this.connection = this.findPath().then(openSession);
    return this.connection;
  }
}

function openSession(path: string): ClientHttp2Session {
  const session = connect("http://localhost", { createConnection: () => connectSocket(path) });
  // Each call reports the failure. `close` lets open calls finish.
  session.on("error", () => {}).setTimeout(IDLE_MS, () => session.close());
  // A call's own timer keeps a command alive.
  session.unref();
  return session;
}
