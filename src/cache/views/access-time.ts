let offset = Number.NEGATIVE_INFINITY;

/**
 * The time in ms since 1970, except that it never goes back. After a boot with the clock at 1970, the wall clock would
 * make the views in use look like the least recently used.
 */
export function accessTime(): number {
  return raiseAccessTime(Date.now());
}

/** Moves the time forward to `atLeast`, such as a time that an earlier run stored. */
export function raiseAccessTime(atLeast: number): number {
  const steady = Math.floor(performance.now());
  offset = Math.max(offset, atLeast - steady);
  return offset + steady;
}
