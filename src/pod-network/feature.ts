import { auth } from "../auth/index.js";
import type { Emitter, Problem } from "../base/index.js";
import { certificates } from "../certificates/index.js";
import type { Feature, Hub } from "../proxy/index.js";
import type { podNetworkFlags } from "./flags.js";
import { PodInterface } from "./interface.js";
import { TlsPort } from "./tls-port.js";

export interface PodPort {
  /** Where pods reach the hub. It is undefined while the port is not serving, so that no pod is sent there. */
  address(): { ip: string; port: number } | undefined;
  /** Why pods cannot use the port. It is undefined while they can. */
  obstacle(): Problem | undefined;
  readonly changed: Emitter;
}

export function create({ settings, problems, use }: Hub<typeof podNetworkFlags>): Feature<PodPort> {
  const { podIp, ...certificate } = use(certificates);
  const port = settings["proxy-secure-port"];
  const tlsPort = new TlsPort({
    ...certificate,
    host: settings["bind-proxy-address"],
    port,
    podInterface: settings["enable-dummy-if"] ? new PodInterface(settings["dummy-if-name"], podIp) : undefined,
  });
  const flags = { hostFlag: "--bind-proxy-address", portFlag: "--proxy-secure-port" };
  const obstacle = (): Problem | undefined => {
    if (tlsPort.address()) return undefined;
    // The problem with the request has the most useful hint.
    const cause = problems.list().find(({ code }) => code.startsWith("serving-certificate-"));
    const missing = { code: "serving-certificate-missing", message: "the hub has no serving certificate" };
    return tlsPort.faults()[0] ?? cause ?? { ...missing, hint: certificate.renewalHint };
  };
  return {
    listen: (serve) => tlsPort.open((server, host) => serve(server, { host, port, ...flags }, use(auth).onSecurePort)),
    tasks: {
      async "pod port"(signal) {
        await tlsPort.run(problems, signal);
        await tlsPort.removeInterface();
      },
    },
    api: { address: () => tlsPort.address(), obstacle, changed: tlsPort.changed },
  };
}
