/** Why a CONNECT fails, by the name under which the metrics count it. */
export const STATUSES = { forbidden: 403, ambiguous: 409, limit: 429, failed: 502, not_connected: 503 } as const;

/** The API server shows the message to the user of kubectl. */
export class EgressRefusal extends Error {
  constructor(
    readonly result: keyof typeof STATUSES,
    message: string,
  ) {
    super(message);
  }
}

/** One replica has no connection from the node. */
export class NotConnected extends EgressRefusal {
  /** `since` is in ms since 1970. Unless `isExact`, it is the replica's start, and the node may have left earlier. */
  constructor(
    readonly since: number,
    readonly isExact: boolean,
  ) {
    super("not_connected", "not connected");
  }
}
