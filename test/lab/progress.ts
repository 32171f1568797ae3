/** Shows one line for a slow step: redrawn on a terminal, repeated now and then in a log. */
export async function withProgress<T>(
  title: string,
  step: (report: (detail: string) => void) => Promise<T>,
): Promise<T> {
  const { stderr } = process;
  const started = performance.now();
  let detail = "";
  const draw = (state: string, end: string) => {
    const seconds = Math.round((performance.now() - started) / 1000);
    stderr.write(`${stderr.isTTY ? "\r\x1b[K" : ""}${title}: ${state}${state && ", "}${seconds} s${end}`);
  };
  const tick = () => draw(detail, stderr.isTTY ? "" : "\n");
  tick();
  const timer = setInterval(tick, stderr.isTTY ? 200 : 10_000);
  let result = "failed";
  try {
    const value = await step((text) => {
      detail = text;
    });
    result = "done";
    return value;
  } finally {
    clearInterval(timer);
    draw(result, "\n");
  }
}
