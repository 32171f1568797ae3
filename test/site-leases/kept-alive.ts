import { Pool } from "undici";
import { type Answer, Client, type RequestOptions } from "../lab/index.js";

/** Reuses its connections. The differential test sends thousands of requests. */
export class KeptAlive extends Client {
  readonly #pool = new Pool(this.url, {
    connect: { ca: this.target.ca, cert: this.target.cert, key: this.target.key },
  });

  override async request(method: string, path: string, { headers, body }: RequestOptions = {}): Promise<Answer> {
    const { token } = this.target;
    const answer = await this.#pool.request({
      method,
      path,
      headers: {
        ...(token && { authorization: `Bearer ${token}` }),
        ...(body !== undefined && { "content-type": "application/json" }),
        ...headers,
      },
      body: typeof body === "object" && !Buffer.isBuffer(body) ? JSON.stringify(body) : body,
    });
    const decoded = Buffer.from(await answer.body.arrayBuffer());
    const text = decoded.toString();
    return {
      status: answer.statusCode,
      headers: Object.fromEntries(Object.entries(answer.headers).map(([name, all]) => [name, [all].flat().join(", ")])),
      body: decoded,
      decoded,
      text,
      get json() {
        return JSON.parse(text);
      },
    };
  }

  close(): Promise<void> {
    return this.#pool.destroy();
  }
}
