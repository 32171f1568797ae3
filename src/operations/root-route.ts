/** Guards the management port's routes that change something. */
import { json } from "node:stream/consumers";
import { PeerUsers, plainPortGuard } from "../auth/index.js";
import { asObject, type JsonObject } from "../kube/index.js";
import { jsonReply, type Reply, type Route } from "../proxy/index.js";

export interface RootRouteOptions {
  /** It completes "only root and the hub's user may". */
  action: string;
  /** The command that calls the route. */
  command: string;
  /** A longer body counts as empty, and so does one that is not a JSON object. */
  maxBytes: number;
}

export function refusal(status: number, cause: string, hint: string): Reply {
  return jsonReply({ cause, cure: hint }, status);
}

/** Only root and the hub's user are allowed, since they could stop the hub and change its files anyway. */
export function rootRoute(
  { action, command, maxBytes }: RootRouteOptions,
  handle: (body: JsonObject) => Promise<Reply>,
): Route {
  const guard = plainPortGuard(new PeerUsers(), [0, process.geteuid?.() ?? 0]);
  return async (message) => {
    try {
      await guard(message);
    } catch {
      return refusal(
        403,
        `only root and the hub's user may ${action}`,
        `run \`${command}\` on the node, as one of them`,
      );
    }
    const fits = Number(message.headers["content-length"]) <= maxBytes;
    return handle(asObject(fits && (await json(message).catch(() => undefined))));
  };
}
