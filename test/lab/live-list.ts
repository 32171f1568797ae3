import type { Client, Json } from "./client.js";
import type { Watch } from "./watch.js";

/** A collection's objects, kept current by a watch. Polling costs a TLS handshake each time, and this costs nothing. */
export class LiveList {
  readonly #objects = new Map<string, Json>();
  #watch: Watch | undefined;
  #opening: Promise<void> | undefined;

  constructor(
    readonly client: Client,
    readonly path: string,
    readonly fieldSelector = "",
  ) {}

  /** Throws if the watch has ended and the server does not answer. */
  async read(): Promise<Json[]> {
    if (!this.#watch || this.#watch.ended) {
      this.#opening ??= this.#open().finally(() => {
        this.#opening = undefined;
      });
      await this.#opening;
    }
    for (const { type, object } of this.#watch?.events.splice(0) ?? []) {
      if (type === "DELETED") this.#objects.delete(object.metadata.name);
      else if (type === "ADDED" || type === "MODIFIED") this.#objects.set(object.metadata.name, object);
    }
    return [...this.#objects.values()];
  }

  close(): void {
    this.#watch?.close();
    this.#watch = undefined;
  }

  async #open(): Promise<void> {
    const selected = `${this.path}?fieldSelector=${this.fieldSelector}`;
    const { status, text, json } = await this.client.request("GET", selected);
    if (status !== 200) throw new Error(`${selected}: ${text}`);
    this.#watch = await this.client.watch(`${selected}&resourceVersion=${json.metadata.resourceVersion}`);
    this.#objects.clear();
    for (const object of json.items) this.#objects.set(object.metadata.name, object);
  }
}
