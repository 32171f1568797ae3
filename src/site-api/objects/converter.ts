/** Turns the cache's objects into the API server's JSON. */
import mergePatch from "tiny-merge-patch";
import { parseExactly } from "../../cache/index.js";
import {
  apiVersionOf,
  asObject,
  type Encoding,
  encodingOfBytes,
  type JsonObject,
  openEnvelope,
  parseObject,
  type RawObject,
  type Schema,
} from "../../kube/index.js";
import type { PostedEvent } from "../../offline-writes/index.js";
import type { Kind } from "./kinds.js";
import { type Event, type KubeObject, timestampOf } from "./types.js";

/** The API server adds these to an Event that lacks them. */
const EMPTY_EVENT = {
  firstTimestamp: null,
  lastTimestamp: null,
  eventTime: null,
  reportingComponent: "",
  reportingInstance: "",
};

export class Converter {
  /** An unchanged object gives the same result, so that watches share it and can compare it cheaply. */
  private converted = new WeakMap<RawObject, KubeObject>();

  constructor(private readonly schema: Schema) {}

  /** Frees the memory. The cache would otherwise keep every result alive. */
  clear(): void {
    this.converted = new WeakMap();
  }

  objectOf(kind: Kind, item: RawObject, encoding: Encoding): KubeObject {
    const object = this.converted.get(item) ?? (this.convert(kind, item.raw, encoding) as unknown as KubeObject);
    this.converted.set(item, object);
    return object;
  }

  /** Throws a `WireError` for a malformed one. */
  eventOf(kind: Kind, { body, patches }: PostedEvent): KubeObject {
    const encoding = encodingOfBytes(body);
    const posted = this.convert(kind, encoding === "json" ? body : openEnvelope(body).raw, encoding);
    const patched = patches.reduce(
      (event, patch) => asObject(mergePatch(event, parseObject(Buffer.from(patch)))),
      posted,
    );
    // The way through protobuf checks each field's type.
    const stored = this.schema.mergeIntoProtobuf(
      { apiVersion: kind.version, kind: kind.kind },
      Buffer.alloc(0),
      patched,
    );
    const event = { ...EMPTY_EVENT, ...this.convert(kind, stored, "protobuf") } as unknown as Event;
    // One that waits for the cloud has no such time, and people sort by it.
    event.metadata.creationTimestamp ??= event.firstTimestamp ?? timestampOf(Date.parse(event.eventTime ?? ""));
    return event;
  }

  private convert(type: Kind, raw: Buffer, encoding: Encoding): JsonObject {
    const [apiVersion, { kind }] = [apiVersionOf(type), type];
    return encoding === "json"
      ? { kind, apiVersion, ...parseExactly(raw) }
      : this.schema.servedObject(apiVersion, kind, raw);
  }
}
