import { once } from "node:events";
import { createServer, request } from "node:https";
import { onTestFinished } from "vitest";

/**
 * A load balancer before the real API server, for the faults that the server cannot be made to show.
 * `intercept` returns true once it has dealt with a request, and may change its URL otherwise.
 */
export async function startFront(cp, target) {
  const { cert, key } = await cp.ca.issue({ commonName: "front", hosts: ["127.0.0.1"] });
  const front = { url: "", intercept: (_message, _response): unknown => false };
  const server = createServer({ cert, key }, (message, response) => {
    if (front.intercept(message, response)) return;
    const { method, url: path, headers } = message;
    const { ca, cert, key } = target;
    const upstream = request(cp.url, { method, path, headers, ca, cert, key }, (answer) => {
      response.writeHead(answer.statusCode, answer.headers).flushHeaders();
      answer.on("error", () => response.destroy()).pipe(response);
    });
    message.pipe(upstream.on("error", () => response.destroy()));
    response.on("close", () => response.writableFinished || upstream.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  front.url = `https://127.0.0.1:${server.address().port}`;
  return front;
}

/** A site whose node may do everything, and reaches the cloud through a front. */
export async function frontedSite(cloud) {
  const site = await cloud.mightySite();
  const front = await startFront(cloud.cp, site.direct.target);
  await site.hub.restart({ args: ["--server-addr", front.url] });
  await site.hub.waitForLink("online");
  return { ...site, front };
}
