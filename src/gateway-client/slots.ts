import { FIRST_SLOT, SLOTS, type Slot, slotBytes, toKeep } from "../gateway-api/index.js";

/** What a request is about, from the most general to the most specific. Only one identity's requests share a slot. */
export interface Topic {
  identity: string;
  kind: string;
  name: string;
}

/** The hub's end of one connection's slots. It chooses their numbers, and the gateway follows. */
export class Slots {
  /** The least recently used is first. */
  private readonly kept = new Map<number, { topic: Topic; slot: Slot }>();
  private readonly free = Array.from({ length: SLOTS.count }, (_, index) => SLOTS.count - index);
  private bytes = 0;

  /** The best base for a request, and the number for this exchange, or 0. Give that back by `keep` or `release`. */
  choose(topic: Topic): { from: number; base: Slot; keepIn: number } {
    let best = { from: 0, base: FIRST_SLOT, likeness: 0 };
    for (const [from, { topic: other, slot }] of this.kept) {
      const likeness =
        other.identity !== topic.identity ? 0 : other.kind !== topic.kind ? 1 : other.name !== topic.name ? 2 : 3;
      if (likeness > 0 && likeness >= best.likeness) best = { from, base: slot, likeness };
    }
    if (best.likeness === 3) this.evict(best.from);
    else if (this.free.length === 0) this.evictOldest();
    return { from: best.from, base: best.base, keepIn: this.free.pop() ?? 0 };
  }

  keep(number: number, topic: Topic, slot: Slot): void {
    if (number === 0) return;
    this.kept.set(number, { topic, slot: toKeep(slot) });
    this.bytes += slotBytes(slot);
    while (this.bytes > SLOTS.bytes) this.evictOldest();
  }

  release(number: number): void {
    if (number > 0) this.free.unshift(number);
  }

  clear(): void {
    for (const number of this.kept.keys()) this.evict(number);
  }

  private evictOldest(): void {
    const [oldest = 0] = this.kept.keys();
    this.evict(oldest);
  }

  private evict(number: number): void {
    const entry = this.kept.get(number);
    if (!entry) return;
    this.kept.delete(number);
    this.bytes -= slotBytes(entry.slot);
    this.free.push(number);
  }
}
