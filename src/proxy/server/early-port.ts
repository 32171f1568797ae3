/** A port that takes connections while the hub starts. Once refused, kubelet would wait a second or more to ask again. */
import { once } from "node:events";
import { createServer, type Server, type Socket } from "node:net";

/** Kubelet opens about ten at its start. Past this, the oldest is closed. */
export const MAX_EARLY = 256;

export interface EarlyPort {
  /** `server` takes over the port, and the connections that have waited. Nothing of them has been read. */
  handTo(server: Server, listening: () => void): void;
  /** Since when this connection has waited, on the monotonic clock. It is told once, for the first request. */
  takeWaitingSince(socket: Socket): number | undefined;
}

/** Nothing if the port cannot be had. That is reported at the second try, after any mistake that says more. */
export async function openEarly(host: string, port: number): Promise<EarlyPort | undefined> {
  const waiting: Socket[] = [];
  const acceptedAt = new WeakMap<Socket, number>();
  // The last two are as an HTTP server sets them.
  const holder = createServer({ pauseOnConnect: true, allowHalfOpen: true, noDelay: true }, (socket) => {
    acceptedAt.set(socket, performance.now());
    if (waiting.push(socket) > MAX_EARLY) waiting.shift()?.destroy();
  });
  try {
    await once(holder.listen(port, host), "listening");
  } catch {
    return undefined;
  }
  // Such as a lack of descriptors, which costs one connection.
  holder.on("error", () => {});
  return {
    handTo(server, listening) {
      server.listen(holder, listening);
      for (const socket of waiting.splice(0)) server.emit("connection", socket.resume());
    },
    takeWaitingSince(socket) {
      const since = acceptedAt.get(socket);
      acceptedAt.delete(socket);
      return since;
    },
  };
}
