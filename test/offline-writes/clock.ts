/** The environment of a hub whose clock is this far ahead. */
export function clockAhead(ms: number) {
  const script = `const now = Date.now; Date.now = () => now() + ${ms};`;
  return { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(script)}` };
}
