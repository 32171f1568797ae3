/** Calls the hub's own plain port, so that these requests are cached, counted and answered offline like any other. */
import { type IncomingMessage, request } from "node:http";
import { readAll } from "../cache/index.js";
import { asString, JSON_TYPE, type JsonObject, PROTOBUF_TYPE, parseObject } from "../kube/index.js";
import { RouteError } from "../proxy/index.js";

/** This is longer than the hub's own timeout for the cloud. */
const RESPONSE_TIMEOUT_MS = 60_000;
const CLIENT = "edgehub-ota";

type Received = { response: IncomingMessage; body: Buffer };

export class NodeApi {
  constructor(private readonly plainPort: { host: string; port: number }) {}

  /** Returns the hub's response, from the cloud or the cache, in the encoding that kubelet prefers. */
  getAsKubelet(path: string): Promise<Received> {
    return this.send("GET", path, "", `${PROTOBUF_TYPE},${JSON_TYPE}`);
  }

  /** Fails unless the response comes from the cloud. */
  getFromCloud(path: string): Promise<JsonObject> {
    return this.fromCloud("GET", path);
  }

  write(method: "DELETE" | "PATCH", path: string, object: object): Promise<JsonObject> {
    return this.fromCloud(method, path, JSON.stringify(object));
  }

  private async fromCloud(method: string, path: string, payload?: string): Promise<JsonObject> {
    const { response, body } = await this.send(method, path, payload);
    const { statusCode = 503, headers } = response;
    if (headers["x-edgehub-source"] !== "cloud")
      throw new RouteError(503, "the cloud cannot be reached, and an upgrade needs it; try again later");
    const object = parseObject(body);
    if (statusCode >= 300) throw new RouteError(statusCode, asString(object.message));
    return object;
  }

  private async send(method: string, path: string, payload = "", accept = JSON_TYPE): Promise<Received> {
    const headers = {
      accept,
      "user-agent": CLIENT,
      "content-type": method === "PATCH" ? "application/strategic-merge-patch+json" : JSON_TYPE,
      "content-length": Buffer.byteLength(payload),
    };
    const options = {
      ...this.plainPort,
      method,
      path,
      headers,
      agent: false,
      signal: AbortSignal.timeout(RESPONSE_TIMEOUT_MS),
    };
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request(options, resolve).on("error", reject).end(payload);
    });
    return { response, body: await readAll(response) };
  }
}
