import { addAbortSignal } from "node:stream";
import { withinTime } from "../base/index.js";
import { readAll } from "../cache/index.js";
import type { Cloud, CloudResponse } from "../cloud/index.js";
import { Chunks } from "../kube/index.js";

/** The API server answered with an error status. */
export class ApiStatusError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** Error messages are truncated, because they may come from a server that is not yet trusted. */
const MAX_MESSAGE_LENGTH = 400;
/** The timeout for a server that goes silent before or during its response. A stalled link fails sooner. */
const RESPONSE_TIMEOUT_MS = 60_000;
const NEWLINE = 0x0a;

/** A small JSON client for the hub's own requests. `resource` labels their traffic in the metrics. */
export class ApiClient {
  constructor(
    private readonly cloud: Pick<Cloud, "request">,
    private readonly resource: string,
    private readonly signal: AbortSignal,
  ) {}

  get<Body>(path: string): Promise<Body> {
    return this.call("get", path);
  }

  create<Body>(path: string, object: object): Promise<Body> {
    return this.call("create", path, Buffer.from(JSON.stringify(object)));
  }

  /** Sends a JSON merge patch. */
  patch<Body>(path: string, patch: object): Promise<Body> {
    return this.call("patch", path, Buffer.from(JSON.stringify(patch)));
  }

  async *watch<Event>(path: string): AsyncGenerator<Event> {
    const { body } = await this.send("watch", path, this.signal);
    const line = new Chunks();
    for await (let chunk of body as AsyncIterable<Buffer>) {
      for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE)) {
        line.add(chunk.subarray(0, end));
        chunk = chunk.subarray(end + 1);
        yield JSON.parse(line.take().toString());
      }
      line.add(chunk);
    }
  }

  private async call<Body>(verb: string, path: string, body?: Buffer): Promise<Body> {
    const response = await withinTime(RESPONSE_TIMEOUT_MS, this.signal, (signal) =>
      this.send(verb, path, signal, body),
    );
    const idleTimer = setTimeout(() => response.body.destroy(new Error("the answer has stalled")), RESPONSE_TIMEOUT_MS);
    try {
      return JSON.parse(String(await readAll(addAbortSignal(this.signal, response.body), () => idleTimer.refresh())));
    } finally {
      clearTimeout(idleTimer);
    }
  }

  private async send(verb: string, path: string, signal: AbortSignal, body?: Buffer): Promise<CloudResponse> {
    const [method, type] = verb === "patch" ? ["PATCH", "application/merge-patch+json"] : ["POST", "application/json"];
    const response = await this.cloud.request({
      credentialMode: "node",
      method: body ? method : "GET",
      path,
      headers: { accept: "application/json", ...(body && { "content-type": type }) },
      body,
      signal,
      account: { client: "edgehub", resource: this.resource, verb },
    });
    if (response.status < 300) return response;
    const reason = errorMessageIn(String(await readAll(response.body))).slice(0, MAX_MESSAGE_LENGTH);
    throw new ApiStatusError(response.status, `the server answers ${response.status}: ${reason}`);
  }
}

function errorMessageIn(text: string): string {
  try {
    return String(JSON.parse(text).message);
  } catch {
    return text;
  }
}
