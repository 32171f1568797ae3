import type { Socket } from "node:net";
import { Bag } from "../../base/index.js";
import type { WireBytes } from "./upstream-stream.js";

const open = new Bag<Socket>();
const closed: WireBytes = { sent: 0, received: 0 };

/** Counts a TCP connection towards `meteredBytes`. */
export function meter(socket: Socket): Socket {
  const remove = open.add(socket);
  return socket.once("close", () => {
    remove();
    add(closed, socket);
  });
}

/** The bytes on all of this process's connections to the cloud since its start, with TLS. */
export function meteredBytes(): WireBytes {
  return [...open].reduce(add, { ...closed });
}

function add(total: WireBytes, socket: Socket): WireBytes {
  total.sent += socket.bytesWritten ?? 0;
  total.received += socket.bytesRead ?? 0;
  return total;
}
