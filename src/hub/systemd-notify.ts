import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { messageOf, type Runtime, sleep } from "../base/index.js";

/** Several messages can be lost, or be slow on a busy node, before systemd kills the hub. */
const REPORTS_PER_WATCHDOG = 4;
/** systemd-notify waits up to 5 s for systemd to take the message. */
const REPORT_LIMIT_MS = 10_000;
const RETRY_MS = 1_000;
const PROBLEM = "systemd-notify-failed";

/**
 * Tells systemd that the hub is ready, and then at intervals that its event loop is not stuck.
 * Node has no datagram Unix sockets, so systemd's own program sends each message.
 */
export function notifySystemd(runtime: Pick<Runtime, "start" | "problems">): void {
  if (!process.env.NOTIFY_SOCKET) return;
  const watchdogMs = Number(process.env.WATCHDOG_USEC) / 1000 || undefined;
  runtime.start("systemd", async (signal) => {
    while (!signal.aborted) {
      try {
        await promisify(execFile)("systemd-notify", ["READY=1", "WATCHDOG=1"], { timeout: REPORT_LIMIT_MS, signal });
        runtime.problems.clear(PROBLEM);
        if (!watchdogMs) return;
        await sleep(watchdogMs / REPORTS_PER_WATCHDOG, signal);
      } catch (error) {
        if (signal.aborted) return;
        runtime.problems.report({
          code: PROBLEM,
          message: `cannot tell systemd that the hub is alive: ${messageOf(error).trim().split("\n").at(-1)}`,
          hint: "put systemd-notify on the unit's PATH, or take Type=notify and WatchdogSec out of the unit",
        });
        await sleep(RETRY_MS, signal);
      }
    }
  });
}
