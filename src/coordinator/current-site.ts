import { Emitter } from "../base/index.js";
import type { Site, SitePool } from "./site.js";

export class CurrentSite implements Site {
  readonly changed = new Emitter();
  isKnown = false;
  pool: SitePool | undefined;
  private readonly drains: (() => Promise<void>)[] = [];

  /** Emits only if a field has another value. */
  set(pool: SitePool | undefined): void {
    if (this.isKnown && JSON.stringify(pool) === JSON.stringify(this.pool)) return;
    this.isKnown = true;
    this.pool = pool;
    this.changed.emit();
  }

  beforeAcknowledging(drain: () => Promise<void>): void {
    this.drains.push(drain);
  }

  /** Resolves once no feature uses a generation from before this call. */
  async drain(): Promise<void> {
    await Promise.all(this.drains.map((drain) => drain()));
  }
}
