import { once } from "node:events";
import { connect, createServer } from "node:net";
import { test } from "vitest";
import { startLink, until } from "./index.js";

test.for([
  ["up", "existing"],
  ["up", "new"],
  ["down", "existing"],
  ["down", "new"],
] as const)("a stall of %s on %s connections holds only those bytes, until it ends", async ([way, which], context) => {
  const heard = { up: "", down: "" };
  const server = createServer((socket) => socket.on("error", () => {}));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const link = await startLink(server.address().port);
  context.onTestFinished(() => link.stop().then(() => void server.close()));
  async function open() {
    const near = connect(link.port, link.host).on("error", () => {});
    const [far] = await once(server, "connection");
    for (const [socket, direction] of [
      [far, "up"],
      [near, "down"],
    ]) {
      socket.on("data", (chunk) => {
        heard[direction] += chunk;
      });
    }
    return [near, far];
  }
  const existing = await open();
  await link.stallOneWay(way, which);
  const sockets = { existing, new: await open() };
  for (const [name, ends] of Object.entries(sockets)) for (const end of ends) end.write(name);
  await until(() => heard[way === "up" ? "down" : "up"].length === "existingnew".length && heard[way]);
  context.expect(heard[way]).toBe(which === "new" ? "existing" : "new");
  await link.restore();
  await until(() => heard[way].endsWith(which));
});
