/** `edgehub status` fetches the status of this node's hub and prints it. */
import { codeOf, describeFlags, flag, type HostPort, InputError, parseFlags, safeJson } from "../base/index.js";
import { hubAddressFlags, requestHub } from "./request-hub.js";
import { describeStatus } from "./status/describe.js";
import { EXIT, exitCodeOf, type Report } from "./status/report.js";

export const statusFlags = {
  ...hubAddressFlags,
  json: flag.switch("Print the whole status as JSON."),
};

/** The hub builds its status from memory, so one that takes longer is stuck. */
const TIMEOUT_MS = 10_000;

export function help(): string {
  return `Usage: edgehub status [--serve-port PORT] [--json]

Shows the link, the pool, whether the node would survive an offline reboot, and any problem and how to fix it.

Exit code: ${EXIT.well} all is well, ${EXIT.noHub} no hub answers, ${EXIT.linkDown} the node's link is down and all else is well, ${EXIT.needsAttention} something needs attention.

${describeFlags(statusFlags)}`;
}

export async function run(args: string[]): Promise<number> {
  const settings = parseFlags("edgehub status", statusFlags, args, { sharedWithHub: ["serve-port", "bind-address"] });
  const report = await fetchReport({ host: settings["bind-address"], port: settings["serve-port"] });
  process.stdout.write(settings.json ? safeJson(report) : describeStatus(report));
  return exitCodeOf(report);
}

export async function fetchReport(hub: HostPort): Promise<Report> {
  const where = `port ${hub.port} of ${hub.host}`;
  const get = (path: string): Promise<unknown> => requestHub(hub, { path, timeoutMs: TIMEOUT_MS });
  const notAHub = new InputError(
    `what answers on ${where} is not a hub's management port`,
    "give the hub's --serve-port",
  );
  const status = (await get("/v1/status").catch((error) => {
    const code = codeOf(error);
    if (code === "ABORT_ERR") {
      throw new InputError(`${where} gave no answer in ${TIMEOUT_MS / 1000} s`, "the hub may be stuck; see its log");
    }
    if (code === "ECONNRESET" || code?.startsWith("HPE_")) throw notAHub;
    throw new InputError(`no hub answers on ${where} (${code})`, "start it, or give its --serve-port");
  })) as Partial<Report> | undefined;
  if (typeof status?.node !== "string" || typeof status.cloud?.since !== "string") throw notAHub;
  const traffic = await get("/v1/traffic").catch(() => undefined);
  return { ...(status as Report), ...(Array.isArray(traffic) && { traffic }) };
}
