/**
 * Tunnels to kubelet. A hub opens one connection for them and upgrades it. The roles are then reversed: the gateway is
 * the HTTP/2 client, and each tunnel is a CONNECT stream. Its target is ignored, since a hub has only one.
 */
import type { SessionOptions } from "node:http2";
import type { Socket } from "node:net";
import { PROTOCOL_VERSION } from "./protocol.js";

export const TUNNEL = {
  /** Over HTTP/2, a GET asks whether the gateway wants the connection. Over HTTP/1.1, it is the upgrade. */
  path: `/${PROTOCOL_VERSION}/tunnel`,
  /** The `Upgrade` header. */
  protocol: "edgehub-tunnel",
  /** `true` or `false`. After `false` the response stays open, so the hub asks again only on a new connection. */
  wantedHeader: "edgehub-wanted",
  /** A hub sets this to `true` on its Node. The gateway then never dials the Node's addresses. */
  annotation: "edgehub.io/tunnel",
  /** Each exec and port-forward takes one tunnel, and all logs share one. */
  maxPerNode: 32,
} as const;

/** The stream's window bounds the memory of a tunnel whose reader has stopped. */
export const TUNNEL_SESSION = {
  maxSessionMemory: 16,
  settings: { enablePush: false, initialWindowSize: 512 * 1024, maxConcurrentStreams: TUNNEL.maxPerNode },
} satisfies SessionOptions;

/** Call it before HTTP/2 takes an upgraded socket. Node aborts the process if an earlier write ends after that. */
export async function finishWrites(socket: Socket): Promise<void> {
  await new Promise((written) => socket.write("", written));
  if (!socket.writable || socket.writableLength > 0) throw new Error("the connection closed during its upgrade");
}
