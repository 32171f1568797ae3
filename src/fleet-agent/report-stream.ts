import { once } from "node:events";
import { type AddressInfo, createServer, isIP, type Socket } from "node:net";
import type { Duplex } from "node:stream";
import { createSecureContext } from "node:tls";
import { Client, type ClientDuplexStream, credentials } from "@grpc/grpc-js";
import { type Credentials, checkServerName, tlsTrustOptions } from "../cloud/index.js";
import { methodOf, type Reply, type Report, reportingService } from "../fleet-api/index.js";

export type ReportStream = ClientDuplexStream<Partial<Report>, Reply>;

/** A connection to the collector: a socket, or a stream through the gateway. */
export type Channel = Duplex & Pick<Socket, "bytesRead" | "bytesWritten">;

const CONNECT = methodOf(reportingService(), "Connect");
/** A reply is a few bytes. */
const MAX_REPLY_BYTES = 4096;

/**
 * Opens the stream to the collector at `host` over `socket`, which may lead through a proxy or the pool's leader. gRPC
 * cannot use an existing socket, so it connects to a loopback port that is piped to this one. TLS runs end to end, so
 * another process that reached the port first would gain nothing. Everything closes when `signal` aborts.
 */
export async function openReportStream(
  socket: Channel,
  host: string,
  { ca, cert, key }: Credentials,
  signal: AbortSignal,
): Promise<ReportStream> {
  const onAbort = (close: () => void): void => {
    if (signal.aborted) close();
    else signal.addEventListener("abort", close);
  };
  socket.on("error", () => socket.destroy());
  onAbort(() => socket.destroy());
  const bridge = createServer({ noDelay: true }, (inner) => {
    bridge.close();
    inner.on("error", () => inner.destroy());
    onAbort(() => inner.destroy());
    if (socket.destroyed) inner.destroy();
    socket.once("close", () => inner.end());
    inner.pipe(socket).pipe(inner);
  });
  await once(bridge.listen(0, "127.0.0.1"), "listening");
  const { port } = bridge.address() as AddressInfo;
  onAbort(() => bridge.close());

  const tls = credentials.createFromSecureContext(createSecureContext({ ...tlsTrustOptions(ca), cert, key }), {
    checkServerIdentity: (_, certificate) => checkServerName(host, certificate),
  });
  // SNI allows no IP address. The certificate is still checked against `host`.
  const name = isIP(host) ? "collector" : host;
  const client = new Client(`ipv4:127.0.0.1:${port}`, tls, {
    "grpc.ssl_target_name_override": name,
    "grpc.default_authority": name,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_channelz": 0,
    "grpc.enable_retries": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.max_receive_message_length": MAX_REPLY_BYTES,
  });
  const stream = client.makeBidiStreamRequest(CONNECT.path, CONNECT.requestSerialize, CONNECT.responseDeserialize);
  stream.on("error", () => {});
  onAbort(() => {
    stream.cancel();
    client.close();
  });
  return stream as ReportStream;
}
