import { createServer } from "node:http";
import { constants } from "node:http2";
import { PassThrough, Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { describe, test, vi } from "vitest";
import { LinkError } from "../../src/cloud/contract.js";
import { dialTcp } from "../../src/cloud/transport/dial.js";
import { createCa, startLink, until } from "../lab/index.js";
import { listen, PATIENCE_MS, startCloud, startStandIn } from "./rig.js";

vi.setConfig({ maxConcurrency: 20 });

const ca = await createCa();
const trust = { ca: ca.cert };
const answer = (status) => (_request, response) => response.writeHead(status).end();
const hold = (_request, response) => response.write("first");
const echo = (request, response) => request.pipe(response);
const killConnection = (request) => (request.stream?.session ?? request.socket).destroy();

describe.for(["h2", "http/1.1"])("over %s", (protocol) => {
  async function start(context, routes) {
    const standIn = await startStandIn(context, ca, protocol, routes);
    return { ...standIn, ...startCloud(context, standIn.url, trust) };
  }

  test.concurrent("watches, reads and streamed writes run side by side, and end when abandoned", async (context) => {
    const { call, watch, cloud, states } = await start(context, { "/watch": hold, "/echo": echo });
    const watches = await Promise.all(Array.from({ length: 120 }, () => watch("/watch?watch=true")));
    const large = "0123456789".repeat(200_000);
    for (const method of ["POST", "PUT", "PATCH", "DELETE"]) {
      context.expect((await call(method, "/echo", { body: Readable.from(["a", "b"]) })).text).toBe("ab");
      context.expect((await call(method, "/echo", { body: Buffer.from(large) })).text === large).toBe(true);
    }
    context.expect((await call("HEAD", "/any")).status).toBe(200);
    for (const { body } of watches) body.destroy();
    await until(() => cloud.connections() <= 3);
    context.expect(states).toEqual(["online"]);
  });

  test.concurrent("on a busy connection no answer loses its first bytes", async (context) => {
    const { call } = await start(context, { "/echo": echo });
    const client = async (_, n) => {
      for (let round = 0; round < 20; round++) {
        const sent = `${n}-${round} `.repeat(1 + n * 40);
        context.expect((await call("POST", "/echo", { body: Buffer.from(sent) })).text === sent).toBe(true);
      }
    };
    await Promise.all(Array.from({ length: 30 }, client));
  });

  test.concurrent("a write that may have arrived is never sent again; a read is, once", async (context) => {
    const { call, count, states } = await start(context, { "/kill": killConnection });
    for (const method of ["POST", "PUT", "PATCH", "DELETE", "GET"]) {
      const body = method === "GET" ? undefined : Buffer.from("x");
      await context.expect(call(method, "/kill", { body })).rejects.toMatchObject({ maybeSent: true });
    }
    await call("GET", "/any");
    context
      .expect(["POST", "PUT", "PATCH", "DELETE", "GET"].map((verb) => count(`${verb} /kill`)))
      .toEqual([1, 1, 1, 1, 2]);
    context.expect(states).toEqual(["online"]);
  });

  test.concurrent("a body that is cut short fails, and never just ends", async (context) => {
    const cuts = [killConnection];
    if (protocol === "h2") {
      const cancel = (request) => request.stream.session.goaway(constants.NGHTTP2_INTERNAL_ERROR);
      cuts.push(cancel, (request) => request.stream.destroy(new Error("broken")));
    }
    const requests = [];
    const { watch } = await start(context, {
      "/half": (request, response) => requests.push(request) && response.write("half"),
    });
    for (const cut of cuts) {
      const watching = await watch("/half");
      await until(() => watching.text === "half");
      cut(requests.pop());
      await until(() => watching.body.destroyed);
      context.expect(watching.error).toBeInstanceOf(LinkError);
    }
  });

  test.concurrent.for(["abort", "source"])(
    "an upload that stops by %s never looks whole to the server",
    async (how, context) => {
      const seen = { bytes: 0, closed: false, whole: false };
      const { call, states } = await start(context, {
        "/upload": (request) => {
          request.on("data", (chunk) => {
            seen.bytes += chunk.length;
          });
          (request.stream ?? request).on("close", () => {
            seen.whole = request.stream ? request.stream.rstCode !== constants.NGHTTP2_CANCEL : request.complete;
            seen.closed = true;
          });
        },
      });
      const body = new PassThrough();
      const leaving = new AbortController();
      const outcome = call("POST", "/upload", { body, signal: leaving.signal }).catch(Object);
      body.write("half");
      await until(() => seen.bytes === 4);
      if (how === "abort") leaving.abort(new Error("gone"));
      else body.destroy(new Error("gone"));
      context.expect((await outcome).message).toBe("gone");
      await until(() => seen.closed);
      context.expect(seen.whole).toBe(false);
      context.expect(states).toEqual(["online"]);
    },
  );

  test.concurrent("a request that is not valid HTTP fails alone", async (context) => {
    const { call, states } = await start(context, {});
    const error = await call("GET", "/any", { headers: { "bad name": "x" } }).catch(Object);
    context.expect(error).toBeInstanceOf(Error);
    context.expect(error).not.toBeInstanceOf(LinkError);
    context.expect((await call("GET", "/any")).text).toBe("ok");
    context.expect(states).toEqual(["online"]);
  });

  const losses = { silence: () => {}, "a 500": answer(500), "a reset": killConnection };
  test.concurrent.for(Object.keys(losses))(
    "F26: one probe in five lost to %s changes nothing",
    async (loss, context) => {
      let probes = 0;
      const { call, states } = await start(context, {
        "/readyz": (request, response) => (probes++ % 5 === 2 ? losses[loss](request, response) : response.end("ok")),
        "/broken": answer(503),
      });
      await until(
        async () => (await call("GET", "/broken").catch(Object)) && probes > 6,
        "a round of probes",
        PATIENCE_MS,
      );
      context.expect(states).toEqual(["online"]);
    },
  );

  test.concurrent.for([
    [200, "online", undefined],
    [403, "online", undefined],
    [429, "online", undefined],
    [401, "offline", "unauthorized"],
    [500, "offline", "unhealthy"],
    [302, "offline", "unreachable"],
  ])("a probe answered %i means %s", async ([status, state, cause], context) => {
    const { cloud, reaches } = await start(context, { "/readyz": answer(status) });
    await reaches(state);
    context.expect(cloud.link.cause).toBe(cause);
  });

  test.concurrent("a 5xx is returned, and the probe that it earns decides", async (context) => {
    const routes = { "/broken": answer(502) };
    const { call, reaches } = await start(context, routes);
    await reaches("online");
    routes["/readyz"] = answer(502);
    context.expect((await call("GET", "/broken")).status).toBe(502);
    context.expect(await reaches("offline")).toBeLessThan(5_000);
    delete routes["/readyz"];
    await reaches("online");
  });

  test.concurrent("an answer that is slow to come is waited for while probes pass", async (context) => {
    let release = () => {};
    const { call, count, states } = await start(context, {
      "/slow": (_request, response) => {
        release = () => response.end("late");
      },
    });
    const slow = call("GET", "/slow");
    await until(() => count("GET /readyz") >= 5);
    release();
    context.expect((await slow).text).toBe("late");
    context.expect([count("GET /slow"), states]).toEqual([1, ["online"]]);
  });

  test.concurrent("F20: a quiet watch on a dead connection ends", async (context) => {
    const link = await startLink((await startStandIn(context, ca, protocol, { "/watch": hold })).port);
    context.onTestFinished(() => link.stop());
    const { watch, states } = startCloud(context, link.url, trust);
    const watching = await watch("/watch?watch=true", { credentialMode: "caller" });
    await link.blackHole();
    await link.restoreNewConnectionsOnly();
    await until(() => watching.error instanceof LinkError, "the watch to end", PATIENCE_MS);
    context.expect(states).toEqual(["online"]);
  });
});

test.concurrent("a write that the server refused unread is sent again", async (context) => {
  let refusals = 2;
  const { url } = await startStandIn(context, ca, "h2", {
    "/echo": (request, response) =>
      refusals-- > 0 ? request.stream.close(constants.NGHTTP2_REFUSED_STREAM) : echo(request, response),
  });
  const { call } = startCloud(context, url, trust);
  context.expect((await call("POST", "/echo", { body: Buffer.from("whole") })).text).toBe("whole");
  refusals = 1;
  await context.expect(call("POST", "/echo", { body: Readable.from(["spent"]) })).rejects.toBeInstanceOf(LinkError);
});

test.concurrent("a name server that takes 5 s does not keep the hub offline", async (context) => {
  const { url } = await startStandIn(context, ca, "h2", {});
  async function dial(address, signal) {
    // The first dial begins before `startCloud` has returned.
    await Promise.resolve();
    const since = clock();
    await until(() => signal.aborted || clock() - since >= 5_000, "the name server", PATIENCE_MS);
    return dialTcp(address, signal);
  }
  const { call, reaches, states, clock } = startCloud(context, url, trust, { dial });
  await reaches("online");
  context.expect((await call("GET", "/any", { credentialMode: "caller" })).text).toBe("ok");
  context.expect(states).toEqual(["offline", "online"]);
});

test.concurrent("a captive portal is not the cloud, by http or by https", async (context) => {
  const portal = createServer((_request, response) => response.writeHead(200, { "content-type": "text/html" }).end());
  const port = await listen(context, portal);
  for (const [scheme, cause] of Object.entries({ http: "unreachable", https: "tls" })) {
    const { cloud, reaches } = startCloud(context, `${scheme}://127.0.0.1:${port}`, trust);
    await reaches("offline");
    context.expect(cloud.link.cause).toBe(cause);
  }
});

test.concurrent("a portal's page is no answer about objects, even before the link is found down", async (context) => {
  const portal = createServer(({ url }, response) => {
    if (url === "/readyz") response.end("ok");
    else if (url?.includes("moved")) response.writeHead(302, { location: "/login" }).end();
    else response.writeHead(200, { "content-type": "text/html" }).end("<html>");
  });
  const { open } = startCloud(context, `http://127.0.0.1:${await listen(context, portal)}`, {});
  const pods = "/api/v1/namespaces/shop/pods";
  for (const [method, path] of [
    ["GET", "/api/v1/pods?limit=1"],
    ["GET", "/apis/apps/v1/namespaces/shop/deployments/moved"],
    ["PATCH", `${pods}/till/status`],
  ]) {
    await context.expect(open(method, path)).rejects.toMatchObject({ failure: "unreachable" });
  }
  context.expect(await text((await open("GET", `${pods}/till/proxy/`)).body)).toBe("<html>");
});

test.concurrent("a plain http server is reached under its path prefix, at an IPv6 address", async (context) => {
  const server = createServer((request, response) => response.end(`${request.headers.host} ${request.url}`));
  const host = `[::1]:${await listen(context, server, "::1")}`;
  const { open } = startCloud(context, `http://${host}/k8s/c-1/`, {});
  context.expect(await text((await open("GET", "/api?a=%2F")).body)).toBe(`${host} /k8s/c-1/api?a=%2F`);
});
