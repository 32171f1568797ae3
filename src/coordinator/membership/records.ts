import { Emitter } from "../../base/index.js";
import type { SharedRecords } from "../current-pool.js";
import type { Membership } from "./membership.js";

/** The members' records on one topic. The keys are looked up each time, because they change with the pool. */
export function recordsOf({ roster, own }: Membership, node: string, topic: string): SharedRecords {
  const changed = new Emitter();
  roster.changed.add((keys) => {
    const [prefix, ownKey] = [roster.keys.records(topic), roster.keys.record(topic, node)];
    if (keys.some((key) => key.startsWith(prefix) && key !== ownKey)) changed.emit();
  });
  return {
    changed,
    publish: (value) => own.publish(topic, value),
    others() {
      const records = roster.values<{ node: string; value: unknown }>(roster.keys.records(topic));
      return new Map(records.filter((record) => record.node !== node).map((record) => [record.node, record.value]));
    },
  };
}
