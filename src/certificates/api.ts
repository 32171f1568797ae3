import { addAbortSignal } from "node:stream";
import { withinTime } from "../base/index.js";
import { readAll } from "../cache/index.js";
import type { Cloud, CloudResponse } from "../cloud/index.js";
import { Chunks } from "../kube/index.js";

/** The server answered, and not with success. */
export class ApiRefusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** Enough of a refusal's text to say why. It may come from a server that is not yet trusted. */
const MAX_MESSAGE = 400;
/** A stalled link fails sooner by itself. This is for a server that falls silent before or within its answer. */
const ANSWER_LIMIT_MS = 60_000;
const NEWLINE = 0x0a;

/** The hub's own JSON calls for one resource. */
export class Api {
  constructor(
    private readonly cloud: Pick<Cloud, "request">,
    private readonly resource: string,
    private readonly signal: AbortSignal,
  ) {}

  get<Answer>(path: string): Promise<Answer> {
    return this.call("get", path);
  }

  create<Answer>(path: string, object: object): Promise<Answer> {
    return this.call("create", path, Buffer.from(JSON.stringify(object)));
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

  private async call<Answer>(verb: string, path: string, body?: Buffer): Promise<Answer> {
    const response = await withinTime(ANSWER_LIMIT_MS, this.signal, (signal) => this.send(verb, path, signal, body));
    const silence = setTimeout(() => response.body.destroy(new Error("the answer has stalled")), ANSWER_LIMIT_MS);
    try {
      return JSON.parse(String(await readAll(addAbortSignal(this.signal, response.body), () => silence.refresh())));
    } finally {
      clearTimeout(silence);
    }
  }

  private async send(verb: string, path: string, signal: AbortSignal, body?: Buffer): Promise<CloudResponse> {
    const response = await this.cloud.request({
      credentialMode: "node",
      method: body ? "POST" : "GET",
      path,
      headers: { accept: "application/json", ...(body && { "content-type": "application/json" }) },
      body,
      signal,
      account: { client: "edgehub", resource: this.resource, verb },
    });
    if (response.status < 300) return response;
    const reason = reasonIn(String(await readAll(response.body))).slice(0, MAX_MESSAGE);
    throw new ApiRefusal(response.status, `the server answers ${response.status}: ${reason}`);
  }
}

function reasonIn(text: string): string {
  try {
    return String(JSON.parse(text).message);
  } catch {
    return text;
  }
}
