// SUSPECT_MS, DEAD_MS and CONGESTED_MS are the limits on a fast link. `RoundTrip` raises them on a slow one.

/** How often the sockets' byte counts are read. Every other time here is counted in these steps. */
export const TICK_MS = 200;

/** Silence that earns a probe while the server owes us bytes. Longer than a round trip on a bad mobile link. */
export const SUSPECT_MS = 1_400;

/** Silence after a probe or ping that ends all doubt. With `SUSPECT_MS` it stays under half of kubelet's 10 s timeout. */
export const DEAD_MS = 2_800;

/** Silence that earns a probe while nothing is owed. Kubelet's Lease, every 10 s, keeps it from being reached. */
export const IDLE_MS = 11_000;

/** While other bytes are moving, a ping or probe may be queued behind them. This is the longest that it is waited for. */
export const CONGESTED_MS = 10_000;

/** The longest silence that a connection attempt survives. The API server gives up on a handshake sooner. */
export const ATTEMPT_MS = 60_000;

/** A broken aggregated API may give a 5xx many times a second. They earn no more than one probe in this time. */
export const PROBE_GAP_MS = 2_000;
