/** Accepts connections while the hub starts. If it were refused, kubelet would wait a second or more to retry. */
import { once } from "node:events";
import { createServer, type Server, type Socket } from "node:net";

/** Kubelet opens about ten at its start. Past this, the oldest is closed. */
export const MAX_EARLY = 256;

export interface EarlyPort {
  /** Hands the port and its waiting connections to `server`. Nothing has been read from them. */
  handTo(server: Server, listening: () => void): void;
  /** When this connection was accepted, on the monotonic clock. It is returned once, for the first request. */
  takeWaitingSince(socket: Socket): number | undefined;
}

/**
 * Nothing if the port cannot be opened. The later `listen` reports that, after any more useful error in the settings.
 */
export async function openEarly(host: string, port: number): Promise<EarlyPort | undefined> {
  const waiting: Socket[] = [];
  const acceptedAt = new WeakMap<Socket, number>();
  // The last two options match those of an HTTP server.
  const holder = createServer({ pauseOnConnect: true, allowHalfOpen: true, noDelay: true }, (socket) => {
    acceptedAt.set(socket, performance.now());
    if (waiting.push(socket) > MAX_EARLY) waiting.shift()?.destroy();
  });
  try {
    await once(holder.listen(port, host), "listening");
  } catch {
    return undefined;
  }
  // An error here, such as running out of file descriptors, costs only one connection.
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
