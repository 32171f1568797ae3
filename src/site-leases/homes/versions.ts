/** Chooses ranges of resourceVersions that no earlier store has used. It needs no clock. */
import { randomInt } from "node:crypto";
import type { StateFile } from "./state.js";

/** Far above any version of the cloud's. All stay safe integers. */
const RANGE = { lowest: 1e15, highest: 9e15, firstJump: 2 ** 48 - 1 };
/** A range that this hub has never seen is avoided by chance. There is room for three million jumps. */
const JUMP = 2 ** 32;
/** The highest version on disk is this far ahead, so it is written about once in three weeks of renewals. */
const RESERVE = 2 ** 20;

export class Versions {
  constructor(private readonly file: StateFile) {}

  /** The start of a new range, above `used` and all that this hub has seen. */
  jump(used = 0): number {
    const highest = Math.max(used, this.file.state.highestVersion);
    const isUsable = highest >= RANGE.lowest && highest < RANGE.highest;
    return isUsable ? highest + randomInt(1, JUMP) : RANGE.lowest + randomInt(RANGE.firstJump);
  }

  async see(version: number): Promise<void> {
    if (version <= this.file.state.highestVersion) return;
    this.file.state.highestVersion = version + RESERVE;
    await this.file.save();
  }
}
