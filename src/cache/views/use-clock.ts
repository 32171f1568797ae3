let offset = Number.NEGATIVE_INFINITY;

/**
 * The time in ms since 1970, except that it never goes back. After a boot in 1970 the wall clock would make the
 * views in use look like the least recently used.
 */
export function useClock(): number {
  return raiseUseClock(Date.now());
}

/** For the times of an earlier run. */
export function raiseUseClock(atLeast: number): number {
  const steady = Math.floor(performance.now());
  offset = Math.max(offset, atLeast - steady);
  return offset + steady;
}
