import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { AS_KUBELET } from "../hub/kubelet-requests.js";
import { type Admin, type Client, type Site, until, type Watch } from "../lab/index.js";
import type { Random } from "../model/random.js";
import { problemsOf } from "./campaign.js";
import { Collection, stateIn, versionOf } from "./collection.js";

/** Longer than the wait for a sync, so that kills fall before, during and after one. */
const LONGEST_LOAD_MS = 700;
const LIST_BYTES = 1_200_000;

interface Reader {
  client: Client;
  collection: Collection;
  path: string;
  /** The newest version that it was given. */
  given: number;
}

/** Kills one hub again and again. What comes back is judged with the link down. */
export class KillRounds {
  readonly counts = { kills: 0, killsWhileStarting: 0, killsWithinLists: 0, events: 0, lists: 0, checked: 0 };
  #watchers: Reader[] = [];
  #large!: Reader;
  #startMs = 0;

  constructor(
    private readonly site: Site,
    private readonly random: Random,
    /** Never changes. New views of it are written in several batches, and push older ones out. */
    private readonly still: Collection,
  ) {}

  async prepare(admin: Admin): Promise<this> {
    const { hub, nodeName } = this.site;
    const reader = async (name: string, client: Client, size: number, bytes: number): Promise<Reader> => {
      const collection = await new Collection(admin, `${nodeName}-${name}`, size, bytes).create();
      return { client, collection, path: collection.path, given: 0 };
    };
    const kubelet = hub.withHeaders(AS_KUBELET);
    this.#watchers = [await reader("kubelet", kubelet, 8, 4_000), await reader("other", hub, 8, 4_000)];
    this.#large = await reader("large", kubelet, 3, LIST_BYTES / 3);
    for (const each of [...this.#watchers, this.#large]) await this.#list(each);
    return this;
  }

  async round(): Promise<void> {
    const { random, still, site } = this;
    const passing = { client: site.hub, collection: still, path: `${still.path},!r${this.counts.kills}`, given: 0 };
    const listed = random.pick([[passing], [this.#large], [], []]);
    if (listed[0] === this.#large) await this.#large.collection.changeAll();
    await this.#killUnderLoad(listed);
    await site.link.cut();
    if (random.oneIn(5)) await this.#killWhileStarting();
    const began = performance.now();
    await site.hub.restart();
    this.#startMs = performance.now() - began;
    for (const reader of [...this.#watchers, this.#large, passing]) await this.#judge(reader);
    expect((await problemsOf(site.hub)).filter((code) => code.startsWith("cache-"))).toEqual([]);
    await site.goOnline();
  }

  async #killUnderLoad(listed: Reader[]): Promise<void> {
    const watches = await Promise.all(
      this.#watchers.map(({ client, path, given }) => client.watch(`${path}&resourceVersion=${given}`)),
    );
    let isAlive = true;
    const writers = this.#watchers.map(async ({ collection }) => {
      while (isAlive) await collection.change(Math.floor(Math.random() * collection.size), Math.random() > 0.2);
    });
    await until(() => watches.every(({ changes }) => changes.length > 0), "events to flow");
    const lists = listed.map((reader) => this.#list(reader).catch(() => {}));
    if (listed.length === 0) await this.#someTimeInto(watches);
    else await this.#someWayInto(listed[0], lists[0]);
    await this.site.hub.kill();
    isAlive = false;
    this.counts.kills++;
    await Promise.all([...writers, ...lists, until(() => watches.every(({ ended }) => ended))]);
    this.#watchers.forEach((reader, index) => {
      const { events } = watches[index];
      expect(events.filter(({ type }) => type === "ERROR")).toEqual([]);
      for (const { object } of events) reader.given = Math.max(reader.given, versionOf(object));
      this.counts.events += events.length;
    });
  }

  async #someTimeInto(watches: Watch[]): Promise<void> {
    await sleep(this.random.below(LONGEST_LOAD_MS));
    // The sharpest moment is just after a client is given something.
    const aimedAt = this.random.pick([...watches, undefined, undefined]);
    const seen = aimedAt?.events.length;
    while (aimedAt && !aimedAt.ended && aimedAt.events.length === seen) await sleep(1);
  }

  /** By bytes written and not by time, as writing a list is a small part of reading it. Some get to their end. */
  async #someWayInto(reader: Reader, list: Promise<void>): Promise<void> {
    const { cacheDir } = this.site.hub;
    const sizes = new Map<string, number>();
    const written = (): number => {
      for (const name of readdirSync(cacheDir, { recursive: true })
        .map(String)
        .filter((name) => name.endsWith(".log")))
        sizes.set(name, statSync(join(cacheDir, name), { throwIfNoEntry: false })?.size ?? sizes.get(name) ?? 0);
      return [...sizes.values()].reduce((sum, size) => sum + size, 0);
    };
    const goal = written() + this.random.below(2 * LIST_BYTES);
    let isOver = false;
    void list.then(() => {
      isOver = true;
    });
    while (!isOver && written() < goal) await sleep(1);
    if (isOver) expect(reader.given).toBeGreaterThan(0);
    else this.counts.killsWithinLists++;
  }

  /** In the second half of a start, which is when the stores are opened. */
  async #killWhileStarting(): Promise<void> {
    const starting = this.site.hub.restart().catch(() => {});
    await sleep(1 + this.#startMs * (0.5 + this.random.below(50) / 100));
    await this.site.hub.kill();
    await starting;
    this.counts.killsWhileStarting++;
  }

  async #list(reader: Reader): Promise<void> {
    reader.given = versionOf((await reader.client.request("GET", reader.path)).json) || reader.given;
    this.counts.lists++;
  }

  async #judge(reader: Reader): Promise<void> {
    const answer = await reader.client.request("GET", reader.path);
    if (answer.status === 503 && reader.given === 0) return;
    const what = `${reader.path} after kill ${this.counts.kills}`;
    expect(answer.status, what).toBe(200);
    const version = versionOf(answer.json);
    expect(version, what).toBeGreaterThanOrEqual(reader.given);
    expect(stateIn(answer), what).toEqual(reader.collection.stateAt(version));
    reader.given = version;
    this.counts.checked++;
  }
}
