import { Emitter } from "../base/index.js";
import type { Records } from "./contract.js";
import type { Membership } from "./membership.js";

/** See `Records`. A topic's value changes its layout by taking a new topic. */
export function recordsOf<Value>({ roster, own }: Membership, node: string, topic: string): Records<Value> {
  const prefix = roster.keys.records(topic);
  const ownKey = roster.keys.record(topic, node);
  const changed = new Emitter();
  roster.changed.add((keys) => keys.some((key) => key.startsWith(prefix) && key !== ownKey) && changed.emit());
  return {
    changed,
    publish: (value) => own.publish(topic, value),
    others() {
      const records = roster.values<{ node: string; value: Value }>(prefix);
      return new Map(records.filter((record) => record.node !== node).map((record) => [record.node, record.value]));
    },
  };
}
