import { flag } from "../base/index.js";

const clientName = {
  expects: "programs' names, as in their User-Agent before its first slash",
  parse: (text: string): string | undefined => (/^[\w.-]{1,63}$/.test(text) ? text.toLowerCase() : undefined),
};

export const healthPathFlags = {
  "offline-health-clients": flag.list(
    "CLIENT",
    "Programs, by User-Agent, for which /healthz, /livez and /readyz pass while the cloud is away.",
    clientName,
    "cilium-agent",
  ),
};
