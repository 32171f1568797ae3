import { createHash } from "node:crypto";
import { Emitter, Notifier, race, sleep } from "../../base/index.js";
import { encodeJson } from "../etcd/keys.js";
import type { Session } from "./election.js";
import type { Member } from "./roster.js";

/** Records have a long lease of their own, so that a dead node stays visible. A removed node disappears after a day. */
const RECORD_LEASE = { seconds: 24 * 3600, renewMs: 3_600_000 };
/** Spares etcd's disk in a burst, and rate-limits write conflicts when two hubs share a node name. */
const WRITE_INTERVAL_MS = 100;

type MemberFields = Omit<Member, "node" | "session">;

/** Keeps this hub's member key and records in etcd. It writes a key whenever etcd has another value. */
export class OwnKeys {
  private readonly changed = new Emitter();
  private readonly records = new Map<string, unknown>();
  private memberFields: MemberFields = {
    link: "offline",
    since: new Date().toISOString(),
    wants: [],
    damaged: [],
    siteLeases: true,
  };

  constructor(private readonly node: string) {}

  updateMember(memberFields: Partial<MemberFields>): void {
    this.memberFields = { ...this.memberFields, ...memberFields };
    this.changed.emit();
  }

  publish(topic: string, value: unknown): void {
    this.records.set(topic, value);
    this.changed.emit();
  }

  async run({ etcd, lease, roster }: Session, signal: AbortSignal): Promise<void> {
    const { node } = this;
    const memberKey = roster.keys.member(node);
    const id = createHash("sha256").update(memberKey).digest().readBigUInt64BE() >> 1n;
    const recordLease = await etcd.grant(RECORD_LEASE.seconds, String(id));
    const renew = async (inner: AbortSignal): Promise<void> => {
      do await sleep(RECORD_LEASE.renewMs, inner);
      while (!inner.aborted && (await etcd.renew(recordLease)));
    };
    const notifier = new Notifier(this.changed);
    const write = async (inner: AbortSignal): Promise<void> => {
      for (; !inner.aborted; await notifier.next(inner)) {
        const wanted = [{ key: memberKey, lease, content: { node, session: lease, ...this.memberFields } as unknown }];
        for (const [topic, value] of this.records)
          wanted.push({ key: roster.keys.record(topic, node), lease: recordLease, content: { node, value } });
        for (const { key, lease, content } of wanted) {
          const value = encodeJson(key, content);
          if (inner.aborted || roster.entry(key)?.value?.equals(value)) continue;
          await etcd.write([], [{ put: key, value, lease }]);
          await sleep(WRITE_INTERVAL_MS, inner);
        }
      }
    };
    const ownEnding = `/${encodeURIComponent(node)}`;
    const unsubscribe = roster.changed.add((keys) => keys.some((key) => key.endsWith(ownEnding)) && notifier.notify());
    await race(signal, [renew, write]).finally(() => {
      unsubscribe();
      notifier.close();
    });
  }
}
