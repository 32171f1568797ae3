/** A hub sends at most two reports a second, and a large one only when it connects or on request. */
const BYTES_PER_SECOND = 128 * 1024;
const BURST_BYTES = 4 * 1024 * 1024;
/** Every report costs at least this much, which allows four a second after a burst of 128. */
const MIN_COST_BYTES = 32 * 1024;

/** A token bucket for one node's reports. It outlives the node's streams, so reconnecting does not refill it. */
export class RateLimit {
  private left = BURST_BYTES;
  private at = performance.now();

  /** Returns false, and takes nothing, if too little is left. */
  take(bytes: number): boolean {
    const now = performance.now();
    this.left = Math.min(BURST_BYTES, this.left + ((now - this.at) / 1000) * BYTES_PER_SECOND);
    this.at = now;
    const cost = Math.max(MIN_COST_BYTES, bytes);
    if (cost > this.left) return false;
    this.left -= cost;
    return true;
  }
}
