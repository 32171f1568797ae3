import { once } from "node:events";
import { request as httpRequest, type IncomingMessage } from "node:http";
import { request as httpsRequest } from "node:https";
import { createInterface } from "node:readline";
import { text as textOf } from "node:stream/consumers";
import { codeOf, messageOf } from "../../base/index.js";
import { tlsTrustOptions } from "../../cloud/index.js";
import type { FleetEvent, NodeList } from "../../fleet-api/index.js";

export type Query = Record<string, string>;

/** The collector did not respond, or responded with an error. */
export class CollectorError extends Error {
  constructor(
    message: string,
    /** The HTTP status, if there was one. */
    readonly status = 0,
  ) {
    super(message);
  }

  get isTransient(): boolean {
    return this.status === 0 || this.status === 410 || this.status === 429 || this.status >= 500;
  }
}

/** This is longer than the collector waits for a node, and longer than two bookmark intervals of a watch. */
const IDLE_TIMEOUT_MS = 35_000;

/** A client of the collector's HTTP API. */
export class CollectorClient {
  constructor(
    private readonly url: URL,
    private readonly credentials: { token?: string | undefined; ca?: string | undefined },
  ) {}

  async call<Body>(method: string, path: string, query: Query = {}): Promise<Body> {
    try {
      return JSON.parse(await textOf(await this.open(method, path, query)));
    } catch (error) {
      throw this.failure(error);
    }
  }

  /** Fetches every page of the node list. */
  async nodes(query: Query): Promise<NodeList> {
    const list = await this.call<NodeList>("GET", "v1/nodes", query);
    while (list.continue) {
      const page = await this.call<NodeList>("GET", "v1/nodes", { ...query, continue: list.continue });
      list.items.push(...page.items);
      list.continue = page.continue;
    }
    return list;
  }

  /** Yields events until the watch fails or ends, and then throws. */
  async *watch(query: Query): AsyncGenerator<FleetEvent> {
    let response: IncomingMessage | undefined;
    try {
      response = await this.open("GET", "v1/nodes", { ...query, watch: "true" });
      for await (const line of createInterface({ input: response })) {
        const event = JSON.parse(line);
        if (event.type === "ERROR") throw new CollectorError(event.message, event.code);
        yield event;
      }
      throw new Error("it ended the watch");
    } catch (error) {
      throw this.failure(error);
    } finally {
      response?.destroy();
    }
  }

  private async open(method: string, path: string, query: Query): Promise<IncomingMessage> {
    const { token, ca } = this.credentials;
    const url = new URL(path, this.url);
    url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
    const options = {
      method,
      ...tlsTrustOptions(ca),
      timeout: IDLE_TIMEOUT_MS,
      headers: token ? { authorization: `Bearer ${token}` } : {},
    };
    const request = (url.protocol === "https:" ? httpsRequest : httpRequest)(url, options);
    request.on("timeout", () => request.destroy(new Error("it does not answer"))).on("error", () => {});
    const [response] = (await once(request.end(), "response")) as [IncomingMessage];
    if (response.statusCode === 200) return response;
    const { message = `the answer is ${response.statusCode}` } = JSON.parse(await textOf(response));
    throw new CollectorError(String(message), response.statusCode);
  }

  private failure(error: unknown): CollectorError {
    if (error instanceof CollectorError) return error;
    const cause = error instanceof SyntaxError ? "its answer is not JSON" : messageOf(error) || codeOf(error);
    return new CollectorError(`cannot read the collector at ${this.url.origin}: ${cause}`);
  }
}
