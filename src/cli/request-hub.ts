/** Sends a command's request to the management port of this node's hub. */
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { codeOf, type HostPort, InputError, isWildcard, reachableAt, type Settings, safeText } from "../base/index.js";
import { asObject } from "../kube/index.js";
import { coreFlags } from "../proxy/index.js";

export const hubAddressFlags = {
  "serve-port": { ...coreFlags["serve-port"], help: "The hub's management port." },
  "bind-address": coreFlags["bind-address"],
};

interface HubRequest {
  method?: string;
  path: string;
  body?: string;
  timeoutMs: number;
}

/** Resolves to the response's text, whatever its status. */
export function requestHubText({ host, port }: HostPort, { timeoutMs, body, ...target }: HubRequest): Promise<string> {
  const signal = AbortSignal.timeout(timeoutMs);
  // `reachableAt` would drop the zone of a link-local address.
  const address = isWildcard(host) ? reachableAt(host) : host;
  const outgoing = request({ ...target, host: address, port, agent: false, signal });
  return new Promise<string>((resolve, reject) => {
    outgoing
      .on("response", (response) => text(response).then(resolve, reject))
      .on("error", reject)
      .end(body);
  });
}

/** Resolves to the response's JSON whatever its status, or to undefined if it is not JSON. */
export async function requestHub(hub: HostPort, hubRequest: HubRequest): Promise<unknown> {
  const content = await requestHubText(hub, hubRequest);
  try {
    return JSON.parse(content);
  } catch {
    return undefined;
  }
}

/** Calls a route for root, by default with a POST. An answer that lacks `member` is a refusal, and throws. */
export async function askHub<Answer>(
  settings: Settings<typeof hubAddressFlags>,
  { body, ...rest }: Omit<HubRequest, "body"> & { body?: object | undefined },
  member: string,
): Promise<Answer> {
  const hub = { host: settings["bind-address"], port: settings["serve-port"] };
  const answer = await requestHub(hub, { method: "POST", ...rest, ...(body && { body: JSON.stringify(body) }) }).catch(
    (error) => {
      throw new InputError(
        `no hub answers on port ${hub.port} of ${hub.host} (${codeOf(error)})`,
        "start it, or give its --serve-port",
      );
    },
  );
  if (asObject(answer)[member]) return answer as Answer;
  const {
    cause = `what answers on port ${hub.port} is not a hub that knows this command`,
    cure = "give the hub's --serve-port, or upgrade it",
  } = asObject(answer);
  throw new InputError(safeText(cause), safeText(cure));
}
