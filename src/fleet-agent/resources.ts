import { statfs } from "node:fs/promises";
import { cpus, freemem, totalmem } from "node:os";
import type { Resources } from "../fleet-api/index.js";

const SAMPLE_MS = 60_000;
/** Load changes all the time and each report costs traffic, so smaller changes wait for `STALE_MS`. */
const MIN_CHANGE_POINTS = 5;
const STALE_MS = 15 * 60_000;
const PERCENTAGES = ["cpuPercent", "memoryPercent", "diskPercent"] as const;

/** Measures the machine's CPU, memory and disk usage, and hides small changes. */
export class ResourceGauge {
  private reported: { resources: Resources; at: number } | undefined;
  private sampled = { at: Number.NEGATIVE_INFINITY, busy: 0, all: 0 };
  private disk = { bytes: 0, percent: 0 };
  private diskReading: Promise<void> | undefined;

  constructor(private readonly diskPath: string) {}

  /** This never waits for the disk, because a node whose disk hangs must still report. */
  read(fresh: boolean): Resources {
    const now = performance.now();
    if (this.reported && !fresh && now - this.sampled.at < SAMPLE_MS) return this.reported.resources;
    const resources = this.sample(now);
    void this.readDisk();
    const { reported } = this;
    const hasChanged = PERCENTAGES.some(
      (it) => Math.abs(resources[it] - (reported?.resources[it] ?? 0)) >= MIN_CHANGE_POINTS,
    );
    this.reported =
      reported && !fresh && !hasChanged && now - reported.at < STALE_MS ? reported : { resources, at: now };
    return this.reported.resources;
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
