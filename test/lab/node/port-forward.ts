import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, type Server } from "node:net";
import type { Machine } from "./machine.js";

/** Joins a port on the host's loopback to the same port on the node's, whenever the node has power. */
export async function forwardPort(port: number, current: () => Machine | undefined): Promise<Server> {
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
    socket.on("error", () => {});
    const machine = current();
    if (!machine) {
      socket.destroy();
      return;
    }
    const args = [`--target=${machine.initPid}`, "--net", "busybox", "nc", "127.0.0.1", String(port)];
    const relay = spawn("nsenter", args, { stdio: ["pipe", "pipe", "ignore"] });
    socket.pipe(relay.stdin).on("error", () => {});
    relay.stdout.pipe(socket);
    socket.once("close", () => relay.kill("SIGKILL"));
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  return server;
}
