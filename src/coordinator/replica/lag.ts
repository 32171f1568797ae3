/** A replica or a view that trails its source for longer than this no longer counts as current. */
export const LATE_MS = 5_000;
const MAX_SAMPLES = 64;

/** Measures how long a reader has been behind a position that only grows, such as a resourceVersion or a revision. */
export class Lag {
  private samples: { position: number; seenAt: number }[] = [];

  get isBehind(): boolean {
    return this.samples.length > 0;
  }

  /** The age of the oldest position that the reader has yet to reach. */
  get ms(): number {
    const [oldest] = this.samples;
    return oldest ? performance.now() - oldest.seenAt : 0;
  }

  /** Records that the source is at `position` now. */
  expect(position: number): void {
    const last = this.samples.at(-1);
    if (last && last.position >= position) return;
    if (last && this.samples.length >= MAX_SAMPLES) last.position = position;
    else this.samples.push({ position, seenAt: performance.now() });
  }

  reach(position: number): void {
    this.samples = this.samples.filter((sample) => sample.position > position);
  }

  clear(): void {
    this.samples = [];
  }
}
