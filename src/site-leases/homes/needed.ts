/** Tells whether a hub has a part in site Leases although its own setting is empty. Every hub loads this file. */
import { join } from "node:path";
import { Emitter, Notifier } from "../../base/index.js";
import { coordinator } from "../../coordinator/index.js";
import type { Hub } from "../../proxy/index.js";
import { readJsonFile } from "./json-file.js";
import { checkedNotice, NOTICE_TOPIC, type Notice } from "./notice.js";
import type { State } from "./state.js";

export interface Need {
  /** False until the hub knows whether it is in a pool. */
  readonly isKnown: boolean;
  /** An earlier setting has left its state on disk, or a peer serves site Leases. It never turns false again. */
  readonly isNeeded: boolean;
  readonly isInPool: boolean;
  readonly changed: Emitter;
  run(signal: AbortSignal): Promise<void>;
}

export function statePath({ settings }: Hub): string {
  return join(settings["root-dir"], "site-leases.json");
}

export async function followNeed(hub: Hub): Promise<Need> {
  const { site, records } = hub.use(coordinator);
  const notices = records<Notice>(NOTICE_TOPIC);
  const concernsUs = ({ claims, promises }: Notice): boolean =>
    claims.length > 0 || promises.some(({ node }) => node === hub.nodeName);
  const state = await readJsonFile<State>(statePath(hub)).catch(() => undefined);
  const need = {
    isKnown: site.isKnown,
    isNeeded:
      state !== undefined &&
      [state.claims, state.ending, state.promises, state.withdrawn].some((list) => list.length > 0),
    isInPool: site.pool !== undefined,
    changed: new Emitter(),
    async run(signal: AbortSignal): Promise<void> {
      const notifier = new Notifier(site.changed, notices.changed);
      for (; !signal.aborted; await notifier.next(signal)) {
        const isNeeded = need.isNeeded || [...notices.others().values()].map(checkedNotice).some(concernsUs);
        const [isKnown, isInPool] = [site.isKnown, site.pool !== undefined];
        if (isKnown === need.isKnown && isNeeded === need.isNeeded && isInPool === need.isInPool) continue;
        Object.assign(need, { isKnown, isNeeded, isInPool });
        need.changed.emit();
      }
      notifier.close();
    },
  };
  return need;
}
