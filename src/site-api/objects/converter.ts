/** Turns the cache's objects into the API server's JSON, without holding up kubelet's requests. */
import { setImmediate as nextTurn } from "node:timers/promises";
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
import type { KubeObject } from "./types.js";

/** The longest that the site API works before other requests get a turn. */
const TURN_MS = 5;
let turnBeganAt = 0;

/** Call it for each object of a long loop. */
export async function shareThread(): Promise<void> {
  if (performance.now() - turnBeganAt < TURN_MS) return;
  await nextTurn();
  turnBeganAt = performance.now();
}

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
    // The way through protobuf checks each field's type, and adds the empty ones as the API server does.
    const stored = this.schema.mergeIntoProtobuf(
      { apiVersion: kind.version, kind: kind.kind },
      Buffer.alloc(0),
      patched,
    );
    return this.convert(kind, stored, "protobuf") as unknown as KubeObject;
  }

  private convert(type: Kind, raw: Buffer, encoding: Encoding): JsonObject {
    const [apiVersion, { kind }] = [apiVersionOf(type), type];
    return encoding === "json"
      ? { kind, apiVersion, ...parseExactly(raw) }
      : this.schema.servedObject(apiVersion, kind, raw);
  }
}
