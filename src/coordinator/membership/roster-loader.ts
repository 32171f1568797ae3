import { race } from "../../base/index.js";
import { type Entry, type Etcd, keysUnder, type Range } from "../etcd/client.js";
import type { Roster } from "./roster.js";

/** Fills the roster from etcd and keeps it current. A load that fails is resumed on the next connection. */
export class RosterLoader {
  /** The entries of an unfinished load, deletions included. */
  private readonly staged = new Map<string, Entry>();

  constructor(private readonly roster: Roster) {}

  /** Runs `work` once the roster is loaded. Ends when `work` does, or when the watch breaks. */
  async follow(etcd: Etcd, signal: AbortSignal, work: (signal: AbortSignal) => Promise<void>): Promise<void> {
    const { roster, staged } = this;
    const state = keysUnder(roster.keys.state);
    const listed = await etcd.read(state, true);
    const missing = this.rangesToRead(listed.entries);
    let { revision } = listed;
    let isLoaded = false;
    const stage = (entries: Entry[]): void => {
      for (const entry of entries)
        if (entry.revision >= (staged.get(entry.key)?.revision ?? 0)) staged.set(entry.key, entry);
    };
    const apply = (changes: Entry[]): void => {
      revision = changes.at(-1)?.revision ?? revision;
      if (isLoaded) roster.apply(changes);
      else stage(changes);
    };
    // The watch starts first, because its revision may be compacted before a slow load ends.
    await race(signal, [
      (inner) => etcd.watch(state, listed.revision, apply, inner),
      async (inner) => {
        for (const range of missing) for await (const { entries } of etcd.pages(range, inner)) stage(entries);
        roster.replace([...staged.values()], revision);
        staged.clear();
        isLoaded = true;
        await work(inner);
      },
    ]);
  }

  /** Drops the staged values that are out of date, and returns the ranges of keys that have no staged value. */
  private rangesToRead(listed: Entry[]): Range[] {
    const revisions = new Map(listed.map(({ key, revision }) => [key, revision]));
    for (const { key, revision } of this.staged.values()) if (revisions.get(key) !== revision) this.staged.delete(key);
    const ranges: [string, string][] = [];
    let run: [string, string] | undefined;
    for (const { key } of listed) {
      if (this.staged.has(key)) run = undefined;
      else if (run) run[1] = `${key}\0`;
      else {
        run = [key, `${key}\0`];
        ranges.push(run);
      }
    }
    return ranges;
  }
}
