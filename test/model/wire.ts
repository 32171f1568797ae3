/** Reads the API's answers with none of the hub's own code, so that a fault there cannot hide itself. */
import protobuf from "protobufjs";
import type { Json } from "../lab/index.js";

/** One state of one object. */
export interface State {
  name: string;
  uid: string;
  version: number;
  labels: Record<string, string>;
  annotations: Record<string, string>;
}

export type Event = { type: "ERROR"; code: number } | { type: string; state: State };

export interface Wire {
  list(body: Buffer): { version: number; states: State[] };
  /** Takes the whole events off the front of `bytes`. */
  events(bytes: Buffer): { events: Event[]; rest: Buffer };
}

export function stateOf({ metadata }: Json): State {
  const { name = "", uid = "", resourceVersion, labels, annotations } = metadata;
  return { name, uid, version: Number(resourceVersion), labels: { ...labels }, annotations: { ...annotations } };
}

export const jsonWire: Wire = {
  list(body) {
    const list = JSON.parse(body.toString());
    return { version: Number(list.metadata.resourceVersion), states: list.items.map(stateOf) };
  },
  events(bytes) {
    const end = bytes.lastIndexOf("\n") + 1;
    const lines = bytes.toString("utf8", 0, end).split("\n").filter(Boolean);
    const events = lines
      .map((line) => JSON.parse(line))
      .map(({ type, object }) => (type === "ERROR" ? { type, code: object.code } : { type, state: stateOf(object) }));
    return { events, rest: bytes.subarray(end) };
  },
};

const { root } = protobuf.parse(`
  syntax = "proto3";
  message Raw { bytes raw = 1; }
  message Envelope { bytes raw = 2; }
  message Event { string type = 1; Raw object = 2; }
  message Status { int32 code = 6; }
  message Meta {
    string name = 1; string uid = 5; string resourceVersion = 6;
    map<string, string> labels = 11; map<string, string> annotations = 12;
  }
  message Item { Meta metadata = 1; }
  message ListMeta { string resourceVersion = 2; }
  message List { ListMeta metadata = 1; repeated Item items = 2; }
`);
const MAGIC_BYTES = 4;
const decode = (type: string, bytes: Buffer): Json => root.lookupType(type).decode(bytes);
const unwrap = (type: string, bytes: Buffer) => decode(type, decode("Envelope", bytes.subarray(MAGIC_BYTES)).raw);

export const protobufWire: Wire = {
  list(body) {
    const list = unwrap("List", body);
    return { version: Number(list.metadata.resourceVersion), states: list.items.map(stateOf) };
  },
  events(bytes) {
    const events: Event[] = [];
    let rest = bytes;
    while (rest.length >= 4 && rest.length >= 4 + rest.readUInt32BE()) {
      const end = 4 + rest.readUInt32BE();
      const { type, object } = decode("Event", rest.subarray(4, end));
      if (type === "ERROR") events.push({ type, code: unwrap("Status", object.raw).code });
      else events.push({ type, state: stateOf(unwrap("Item", object.raw)) });
      rest = rest.subarray(end);
    }
    return { events, rest };
  },
};
