import { pino } from "pino";
import { Problems } from "../../src/base/runtime/problems.js";
import { CacheStorage } from "../../src/cache/persistence/cache-storage.js";
import type { RawObject, WatchEvent } from "../../src/kube/codec/codec.js";
import { parseLabelSelector } from "../../src/kube/request/selectors.js";
import { SELECTORS } from "../model/checker.js";
import type { Moment } from "../model/ledger.js";
import { type State, stateOf } from "../model/wire.js";

export const TYPE = { group: "", version: "v1", resource: "configmaps" };
export const SHELL = { apiVersion: "v1", kind: "ConfigMapList", itemKind: "ConfigMap" };

export const queryOf = (selector) => ({ ...TYPE, namespace: "ns", labels: parseLabelSelector(selector), fields: [] });
export const stateIn = (item) => item && stateOf(JSON.parse(item.raw.toString()));
export const storeOf = (items) => new Map<string, State>(items.map((item) => [item.name, stateIn(item)]));

export function catalogInMemory() {
  const log = pino({ enabled: false });
  return new CacheStorage(undefined, new Problems(log), log).catalog;
}

function itemOf({ name, uid, version, labels }: State): RawObject {
  const metadata = { name, namespace: "ns", uid, resourceVersion: String(version), labels };
  return { name, namespace: "ns", uid, version, raw: Buffer.from(JSON.stringify({ metadata })), bare: true };
}

/** The oracle: a cloud that is no more than the list of all that happened in it. */
export class World {
  version = 1;
  readonly timelines = new Map<string, Moment[]>();

  /** With no team, a deletion. */
  change(name: string, team: string | undefined): void {
    const timeline = this.timelines.get(name) ?? [{ version: 0, state: undefined }];
    const before = timeline.at(-1)?.state;
    if (!before && !team) return;
    const version = ++this.version;
    const state = team && { name, uid: before?.uid ?? `uid-${version}`, version, labels: { team }, annotations: {} };
    this.timelines.set(name, [...timeline, { version, state: state || undefined }]);
  }

  items(selector = "", version = this.version): RawObject[] {
    return [...this.timelines.values()]
      .flatMap((timeline) => timeline.findLast((moment) => moment.version <= version)?.state ?? [])
      .filter(({ labels }) => SELECTORS[selector](labels))
      .map(itemOf);
  }

  /** What a watch on everything would send after `version`. */
  eventsAfter(version: number): WatchEvent[] {
    return [...this.timelines.values()]
      .flatMap((timeline) =>
        timeline.slice(1).map((moment, index) => {
          const before = timeline[index].state;
          const type = !moment.state ? "DELETED" : before ? "MODIFIED" : "ADDED";
          const item = itemOf({ ...((moment.state ?? before) as State), version: moment.version });
          return { type, item, kind: "ConfigMap" } as const;
        }),
      )
      .filter(({ item }) => item.version > version)
      .sort((a, b) => a.item.version - b.item.version);
  }
}
