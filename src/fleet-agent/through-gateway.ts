import { Duplex, PassThrough } from "node:stream";
import type { GatewayRoutes } from "../cloud/index.js";
import { DETAIL_HEADER, PATHS } from "../gateway-api/index.js";
import type { Channel } from "./report-stream.js";

const ACCOUNT = { client: "edgehub", resource: "collector", verb: "connect" };

/** Opens a byte stream to the gateway's collector, on the connection that the hub has anyway. */
export async function dialThroughGateway(gateway: GatewayRoutes | undefined, signal: AbortSignal): Promise<Channel> {
  if (!gateway) throw new Error("the gateway is not in use");
  const upload = new PassThrough();
  const request = { method: "POST", path: PATHS.collector, headers: {}, body: upload, signal, account: ACCOUNT };
  const { status, headers, body } = await gateway.openStream(request).catch((error) => {
    upload.end();
    throw error;
  });
  if (status !== 200) {
    body.destroy();
    upload.end();
    throw new Error(`the gateway refuses: ${new URLSearchParams(`d=${headers[DETAIL_HEADER] ?? status}`).get("d")}`);
  }
  const channel: Duplex & { bytesRead: number; bytesWritten: number } = Object.assign(
    new Duplex({
      allowHalfOpen: false,
      read: () => void body.resume(),
      write(chunk: Buffer, _, done) {
        channel.bytesWritten += chunk.length;
        upload.write(chunk, done);
      },
      destroy(error, done) {
        body.destroy();
        upload.end();
        done(error);
      },
    }),
    { bytesRead: 0, bytesWritten: 0 },
  );
  body.on("data", (chunk: Buffer) => {
    channel.bytesRead += chunk.length;
    if (!channel.push(chunk)) body.pause();
  });
  body.once("end", () => channel.push(null)).once("error", () => channel.destroy());
  return channel;
}
