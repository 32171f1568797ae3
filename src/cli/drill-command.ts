/** `edgehub drill` asks this node's hub to rehearse an outage, and waits for the result. The hub does all the work. */
import { describeFlags, type Flag, flag, InputError, parseCommandLine, safeJson, sleep } from "../base/index.js";
import { DRILL_PATH, DRILL_SECONDS, type DrillReport, type DrillRequest } from "../drill/index.js";
import { describeResult, describeStart } from "./drill/describe.js";
import { askHub } from "./request-hub.js";
import { statusFlags } from "./status-command.js";

const anyDuration = flag.duration("How long the outage lasts.", "5m");
const drillDuration: Flag<number> = {
  ...anyDuration,
  expects: "a duration from 1s to 24h, such as 90s or 5m",
  parse(text) {
    const ms = anyDuration.parse(text) ?? 0;
    return ms >= DRILL_SECONDS.min * 1000 && ms <= DRILL_SECONDS.max * 1000 ? ms : undefined;
  },
};

export const drillFlags = {
  for: drillDuration,
  "restart-pods": flag.switch("Also stop the pods' sandboxes, so that kubelet must start them from the cache."),
  stop: flag.switch("Start no drill, but end the running one."),
  result: flag.switch("Start no drill, but print the result of the running or the last one."),
  ...statusFlags,
  json: flag.switch("Print the result as JSON."),
};

const EXIT = { passed: 0, running: 1, interrupted: 2, failed: 3 } as const;
/** The hub gives up a start or a stop sooner. */
const TIMEOUT_MS = { change: 40_000, read: 10_000 };
const POLL_MS = 500;
/** How long after the deadline a hub that is being restarted may take to answer. */
const GRACE_MS = 15_000;

export function help(): string {
  return `Usage: edgehub drill [--for 5m] [--restart-pods] [--json]
       edgehub drill --stop | --result [--json]

Rehearses an outage on this node, as root. Clients get the offline answers, while the Node stays Ready and gets no new pods. The drill ends at its deadline even if this command is killed. Ctrl-C ends it at once.

Exit code: ${EXIT.passed} all pods came back, 1 no drill ran or no hub answers, ${EXIT.interrupted} it was interrupted, ${EXIT.failed} it failed.

${describeFlags(drillFlags)}`;
}

export async function run(args: string[]): Promise<number> {
  const { settings, given } = parseCommandLine("edgehub drill", drillFlags, args, {
    sharedWithHub: ["serve-port", "bind-address"],
  });
  const wishes = [settings.stop, settings.result, settings["restart-pods"] || given.has("for")];
  if (wishes.filter(Boolean).length > 1)
    throw new InputError("--stop and --result start no drill", "give one of them, without --for and --restart-pods");
  const ask = (method: string, body?: DrillRequest): Promise<DrillReport> => {
    const timeoutMs = method === "GET" ? TIMEOUT_MS.read : TIMEOUT_MS.change;
    return askHub(settings, { method, path: DRILL_PATH, timeoutMs, body }, "startedAt");
  };

  const starts = !settings.stop && !settings.result;
  let isCancelled = false;
  if (starts) process.once("SIGINT", () => (isCancelled = true));
  const request = { seconds: settings.for / 1000, restartPods: settings["restart-pods"] };
  let report = await (starts ? ask("POST", request) : ask(settings.stop ? "DELETE" : "GET"));
  if (report.state === "running" && !settings.json) process.stdout.write(describeStart(report));
  const { startedAt, endsAt } = report;
  while (report.state === "running") {
    await sleep(POLL_MS);
    report = await ask(isCancelled ? "DELETE" : "GET").catch((error) => {
      if (isCancelled || Date.now() > Date.parse(endsAt) + GRACE_MS) throw error;
      return report;
    });
    if (report.startedAt !== startedAt)
      throw new InputError("another drill has replaced this one's result", "run it again");
  }
  process.stdout.write(settings.json ? safeJson(report) : describeResult(report));
  return settings.stop ? 0 : EXIT[report.state];
}
