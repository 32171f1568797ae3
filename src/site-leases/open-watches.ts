/** Ends each open watch of Leases once one that it selects has a new home, so that its client lists again. */
import { isDeepStrictEqual } from "node:util";
import { failure, type Query, type Status } from "../kube/index.js";
import type { ProxyResponse } from "../proxy/index.js";
import { type Scope, scopeOf } from "./scope.js";

export const MOVED: Status = failure(410, "a Lease has moved between the cloud and the site; list again");

/** The proxy's limit on watches bounds this set. */
export class OpenWatches {
  private readonly watches = new Set<{ query: Query; scope: Scope; moved: AbortController }>();

  /** The returned signal aborts if the watch's scope changes before `finished`. */
  add(query: Query, scope: Scope, finished: AbortSignal): AbortSignal {
    const watch = { query, scope, moved: new AbortController() };
    if (!finished.aborted) this.watches.add(watch);
    finished.addEventListener("abort", () => this.watches.delete(watch));
    return watch.moved.signal;
  }

  update(patterns: readonly string[]): void {
    for (const { query, scope, moved } of this.watches)
      if (!isDeepStrictEqual(scope, scopeOf(patterns, query))) moved.abort();
  }
}

/** For a watch of the cloud's Leases. One that is only forwarded cannot be given an event, and is cut off. */
export function endWhen(moved: AbortSignal, answer: ProxyResponse): ProxyResponse {
  const end = (): void => {
    if (answer.kind === "watch") answer.stream.end(MOVED);
    else if (answer.kind === "stream") answer.body.destroy();
  };
  if (moved.aborted) end();
  else moved.addEventListener("abort", end);
  return answer;
}
