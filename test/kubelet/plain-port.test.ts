/** Here because only root, on Linux, can connect as another user. */
import { execFile } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { PeerUsers } from "../../src/auth/peer-user.js";
import { peerDenial } from "../../src/auth/plain-port.js";
import { useCloud } from "../hub/setup.js";
import { scratchDir } from "../lab/index.js";

const cloud = useCloud();
const NOBODY = 65534;

test("F30: the plain port speaks as the node only for root and listed users", async () => {
  const { hub } = await cloud.site();
  const asNobody = async (path, ...headers) => {
    const lines = [`GET ${path} HTTP/1.0`, "Host: 127.0.0.1", "User-Agent: kubelet", ...headers, "", ""];
    const script = 'exec 3<>"/dev/tcp/127.0.0.1/$1"; printf %s "$2" >&3; cat <&3';
    const args = ["-c", script, "bash", String(hub.ports.proxy), lines.join("\r\n")];
    return (await promisify(execFile)("bash", args, { uid: NOBODY, gid: NOBODY, cwd: "/" })).stdout;
  };
  expect((await hub.request("GET", "/api/v1/services")).status).toBe(200);
  expect(await asNobody("/api/v1/services")).toMatch(/^HTTP\/1.1 403.*--proxy-allowed-users 65534/s);
  const token = await cloud.cp.serviceAccountToken("default", "host-network");
  expect(await asNobody("/api", `Authorization: Bearer ${token}`)).toMatch(/^HTTP\/1.1 200/);
  for (const allowed of [String(NOBODY), "any"]) {
    await hub.restart({ args: ["--proxy-allowed-users", allowed] });
    expect(await asNobody("/api/v1/services")).toMatch(/^HTTP\/1.1 200/);
  }
});

test.each([
  ["127.0.0.1", "127.0.0.1"],
  ["127.0.0.1", "::ffff:127.0.0.1"],
  ["::ffff:127.0.0.1", "127.0.0.1"],
])("a server on %s knows the user who connects to %s, and takes a closed socket for no one's", async (own, dialled) => {
  const server = createServer({ allowHalfOpen: true }).listen(0, own);
  await once(server, "listening");
  const client = connect((server.address() as { port: number }).port, dialled);
  const [socket] = await once(server, "connection");
  try {
    const peers = new PeerUsers();
    expect(await peers.find(socket)).toEqual({ kind: "user", uid: process.geteuid?.() });
    client.destroy();
    await once(socket.resume(), "end");
    expect(await peers.find(socket)).toEqual({ kind: "elsewhere" });
  } finally {
    socket.destroy();
    server.close();
  }
});

test("a user who cannot be told is refused on Linux, and let in on other systems", async () => {
  const ends = { remoteAddress: "::1", remotePort: 1, localAddress: "::1", localPort: 2 };
  const unsupported = await new PeerUsers(scratchDir("no-tables")).find(ends);
  expect(peerDenial(unsupported, [0], true)).toContain("--proxy-allowed-users any");
  expect(peerDenial(unsupported, [0], false)).toBeUndefined();
  expect(peerDenial({ kind: "elsewhere" }, [0], true)).toContain("another machine");
});
