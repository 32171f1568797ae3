/** A hub sends two reports a second at most, and a large one only when it connects or is asked. */
const BYTES_PER_SECOND = 128 * 1024;
const BURST_BYTES = 4 * 1024 * 1024;
/** What the smallest report counts as, which allows four a second after a burst of 128. */
const LEAST_BYTES = 32 * 1024;

/** How much of the collector's time one node may take. It outlasts the node's streams. */
export class RateLimit {
  private left = BURST_BYTES;
  private at = performance.now();

  /** False, with nothing taken, if too little is left. */
  take(bytes: number): boolean {
    const now = performance.now();
    this.left = Math.min(BURST_BYTES, this.left + ((now - this.at) / 1000) * BYTES_PER_SECOND);
    this.at = now;
    const cost = Math.max(LEAST_BYTES, bytes);
    if (cost > this.left) return false;
    this.left -= cost;
    return true;
  }
}
