/** Points in time that outlast a restart of the hub, and need no correct date. */
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { uptime } from "node:os";

export interface Moment {
  boot: string;
  /** Milliseconds since that boot. */
  ms: number;
}

const KERNEL_BOOT = kernelBoot();
/** Where the kernel does not name its boots, each run of the hub counts as one. */
const BOOT = KERNEL_BOOT ?? randomUUID();

function kernelBoot(): string | undefined {
  try {
    return readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim();
  } catch {
    return undefined;
  }
}

export function now(): Moment {
  return { boot: BOOT, ms: Math.round(KERNEL_BOOT ? uptime() * 1000 : performance.now()) };
}

/** The time that has surely passed. For a moment of an earlier boot, that is the time since this one. */
export function atLeastSince(moment: Moment, at = now()): number {
  return Math.max(0, moment.boot === at.boot ? at.ms - moment.ms : at.ms);
}

/** The time that may have passed. */
export function atMostSince(moment: Moment, at = now()): number {
  return moment.boot === at.boot && at.ms >= moment.ms ? at.ms - moment.ms : Infinity;
}
