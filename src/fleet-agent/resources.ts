import { statfs } from "node:fs/promises";
import { cpus, freemem, totalmem } from "node:os";
import type { Resources } from "../fleet-api/index.js";

const SAMPLE_MS = 60_000;
/** A machine's load never stands still, and each report of it costs the link. Smaller moves wait for `STALE_MS`. */
const NOTABLE_POINTS = 5;
const STALE_MS = 15 * 60_000;
const SHARES = ["cpuPercent", "memoryPercent", "diskPercent"] as const;

/** The machine's CPU, memory and disk, as figures that change only when it matters. */
export class ResourceGauge {
  private shown: { resources: Resources; at: number } | undefined;
  private sampled = { at: Number.NEGATIVE_INFINITY, busy: 0, all: 0 };
  private disk = { bytes: 0, percent: 0 };
  private diskReading: Promise<void> | undefined;

  constructor(private readonly diskPath: string) {}

  /** It never waits for the disk, since a node whose disk hangs is one that the operator needs to hear from. */
  read(fresh: boolean): Resources {
    const now = performance.now();
    if (this.shown && !fresh && now - this.sampled.at < SAMPLE_MS) return this.shown.resources;
    const resources = this.sample(now);
    void this.readDisk();
    const { shown } = this;
    const isNotable = SHARES.some((it) => Math.abs(resources[it] - (shown?.resources[it] ?? 0)) >= NOTABLE_POINTS);
    this.shown = shown && !fresh && !isNotable && now - shown.at < STALE_MS ? shown : { resources, at: now };
    return this.shown.resources;
  }

  readDisk(): Promise<void> {
    this.diskReading ??= statfs(this.diskPath)
      .then(
        ({ blocks, bfree, bavail, bsize }) => ({
          bytes: blocks * bsize,
          percent: percent(blocks - bfree, blocks - bfree + bavail),
        }),
        () => ({ bytes: 0, percent: 0 }),
      )
      .then((disk) => {
        this.disk = disk;
        this.diskReading = undefined;
      });
    return this.diskReading;
  }

  private sample(at: number): Resources {
    const times = cpus().map((cpu) => cpu.times);
    const busy = times.reduce((sum, { user, nice, sys, irq }) => sum + user + nice + sys + irq, 0);
    const all = times.reduce((sum, { idle }) => sum + idle, busy);
    const before = this.sampled;
    this.sampled = { at, busy, all };
    return {
      cpus: times.length,
      cpuPercent: percent(busy - before.busy, all - before.all),
      memoryBytes: totalmem(),
      memoryPercent: percent(totalmem() - freemem(), totalmem()),
      diskBytes: this.disk.bytes,
      diskPercent: this.disk.percent,
    };
  }
}

function percent(part: number, whole: number): number {
  return whole > 0 ? Math.min(100, Math.max(0, Math.round((100 * part) / whole))) : 0;
}
