import { CONGESTED_MS, DEAD_MS, SUSPECT_MS } from "./timings.js";

/** An estimate of the round-trip time to one server, and the time limits that grow with it. */
export class RoundTrip {
  ms = 0;

  get suspectMs(): number {
    return Math.max(SUSPECT_MS, 1.25 * this.ms);
  }

  get deadMs(): number {
    return Math.max(DEAD_MS, 2 * this.ms);
  }

  /** A probe on a new connection takes four round trips: TCP, TLS, the HTTP/2 settings and the request. */
  get congestedMs(): number {
    return Math.max(CONGESTED_MS, 5 * this.ms);
  }

  /** Records the silence before the answer to a ping or a handshake message. Returns true if the limits jumped. */
  atLeast(ms: number): boolean {
    const jumped = ms > this.suspectMs;
    this.ms = Math.max(this.ms, ms);
    return jumped;
  }

  /**
   * Records how long a request took. The server's own time is included, so it can only lower the estimate. The estimate
   * falls halfway, which tolerates jitter, but one really fast answer restores the limits of a fast link.
   */
  atMost(ms: number): void {
    this.ms = Math.min(this.ms, (this.ms + ms) / 2, 4 * ms);
  }
}
