import { once } from "node:events";
import { createServer } from "node:http";
import { connect, createServer as createTcpServer } from "node:net";
import { expect, test } from "vitest";
import { InputError } from "../../src/base/errors.js";
import { dialTcp } from "../../src/cloud/transport/dial.js";
import { proxyFor } from "../../src/cloud/transport/proxy-choice.js";
import { createCa } from "../lab/index.js";
import { listen, startCloud, startStandIn } from "./rig.js";

const ca = await createCa();

test.for([
  ["api.example", "", true],
  ["api.example", "*", false],
  ["api.example", "other, API.example", false],
  ["api.example", "example", false],
  ["api.example", ".example", false],
  ["api.example", "*.example", false],
  ["api.example", ".api.example", true],
  ["api.example", "pi.example", true],
  ["api.example", "api.example:443", false],
  ["api.example:6443", "api.example:443", true],
  ["10.1.2.3", "10.0.0.0/8", false],
  ["10.1.2.3", "10.2.0.0/16,10.0.0.0/99,2.3", true],
  ["10.1.2.3:6443", "10.1.2.3:6443", false],
  ["[fd00::1]", "fd00::/8", false],
  ["[fd00::1]", "fd00:0::1", false],
  ["[fd00::1]:6443", "[fd00::1]:443", true],
  ["localhost", "", false],
  ["127.0.0.2", "", false],
  ["[::1]", "", false],
])("%s with no_proxy=%s goes through the proxy: %s", ([host, no_proxy, proxied]) => {
  const proxy = proxyFor(new URL(`https://${host}`), undefined, { https_proxy: "proxy.example:3128", no_proxy });
  expect(proxy?.href).toBe(proxied ? "http://proxy.example:3128/" : undefined);
});

test("each scheme has its variable, proxy-url beats them, and a bad one is named but not quoted", () => {
  const env = { HTTPS_PROXY: "http://upper", https_proxy: "http://lower", HTTP_PROXY: "http://plain" };
  expect(proxyFor(new URL("https://api"), undefined, env)?.host).toBe("upper");
  expect(proxyFor(new URL("http://api"), undefined, env)?.host).toBe("plain");
  expect(proxyFor(new URL("https://localhost"), new URL("http://own"), { NO_PROXY: "*" })?.host).toBe("own");
  const bad = () => proxyFor(new URL("https://api"), undefined, { HTTPS_PROXY: "ftp://me:hunter2@proxy" });
  expect(bad).toThrow(InputError);
  expect(bad).toThrow(/^HTTPS_PROXY(?!.*hunter2)/);
});

function join(client, port) {
  const server = connect(port, "127.0.0.1").on("error", () => client.destroy());
  client.pipe(server).pipe(client);
}

test.for(["h2", "http/1.1"])("%s passes an HTTP proxy that wants a password", async (protocol, context) => {
  const { port } = await startStandIn(context, ca, protocol, {});
  const targets = [];
  const proxy = createServer().on("connect", (request, client) => {
    if (request.headers["proxy-authorization"] !== `Basic ${btoa("me:p@ss")}`)
      return client.end("HTTP/1.1 407 \r\n\r\n");
    targets.push(request.url);
    client.write("HTTP/1.1 200 Connection established\r\nVia: test\r\n\r\n");
    join(client, port);
  });
  const address = `127.0.0.1:${await listen(context, proxy)}`;
  const start = (login) =>
    startCloud(
      context,
      "https://api.invalid:6443",
      { ca: ca.cert },
      { env: { HTTPS_PROXY: login + address }, tlsServerName: "127.0.0.1" },
    );
  expect((await start("me:p%40ss@").call("GET", "/any")).text).toBe("ok");
  expect(targets[0]).toBe("api.invalid:6443");
  await expect(start("").call("GET", "/any")).rejects.toThrow(/proxy at .* wants a valid user name and password/);
});

test("a SOCKS 5 proxy is given the password and the server's address", async (context) => {
  const { url, port } = await startStandIn(context, ca, "h2", {});
  const heard = [];
  const proxy = createTcpServer(async (client) => {
    for (const reply of [
      [5, 2],
      [1, 0],
      [5, 0, 0, 1, 0, 0, 0, 0, 0, 0],
    ]) {
      heard.push([...(await once(client, "data"))[0]]);
      client.write(Buffer.from(reply));
    }
    join(client, port);
  });
  const proxyUrl = new URL(`socks5://a:b@127.0.0.1:${await listen(context, proxy)}`);
  expect((await startCloud(context, url, { ca: ca.cert }, { proxyUrl }).call("GET", "/any")).text).toBe("ok");
  expect(heard).toEqual([
    [5, 2, 0, 2],
    [1, 1, 97, 1, 98],
    [5, 1, 0, 1, 127, 0, 0, 1, port >> 8, port & 255],
  ]);
});

test("every connection is opened by the dial function", async (context) => {
  const { port } = await startStandIn(context, ca, "h2", {});
  const dialled = [];
  const dial = (address, signal) => dialled.push(address) && dialTcp({ host: "127.0.0.1", port }, signal);
  const { call } = startCloud(context, "https://api.invalid", { ca: ca.cert }, { dial, tlsServerName: "127.0.0.1" });
  await call("GET", "/any", { credentialMode: "caller" });
  expect(dialled).toEqual(Array(2).fill({ host: "api.invalid", port: 443 }));
});
