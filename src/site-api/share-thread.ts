import { setImmediate as nextTurn } from "node:timers/promises";

/** The longest that the site API works before other requests get a turn. */
const TURN_MS = 5;
let turnBeganAt = 0;
let lastInLine = Promise.resolve();

/**
 * Call it at each step of a long loop. Only one waiting loop goes on in each turn of the event loop, so many of them
 * delay kubelet no more than one does.
 */
export function shareThread(): Promise<void> | undefined {
  if (performance.now() - turnBeganAt < TURN_MS) return undefined;
  lastInLine = lastInLine.then(async () => {
    await nextTurn();
    turnBeganAt = performance.now();
  });
  return lastInLine;
}
