import {
  bufferedResponse,
  cloudStatusOf,
  type Feature,
  type Hub,
  type Middleware,
  type ProxyResponse,
  type RequestContext,
  staleIfError,
} from "../proxy/index.js";
import type { healthPathFlags } from "./flags.js";
import { HEALTH_PATHS, HealthRights } from "./health-rights.js";

/** The table has one empty record for each identity and path. */
const TABLE_BOUNDS = { entries: 1_000, bytes: 1 };

export function create({ settings, storage, cloud }: Hub<typeof healthPathFlags>): Feature {
  const clients = new Set(settings["offline-health-clients"]);
  const rights = new HealthRights(storage.table("health-paths-v1", "essential", TABLE_BOUNDS), cloud);

  const middleware: Middleware = (context, next) => {
    const { principal, request, cache } = context;
    const isListed = clients.has(principal.client);
    if (isListed && cache.isPersistent) rights.learn(principal);
    const path = request.kind === "other" && cache.isPersistent ? healthPathOf(context) : undefined;
    if (!path) return next(context);

    const fromHub = async (): Promise<ProxyResponse | undefined> =>
      isListed && (await rights.wasAllowed(principal, path)) ? healthy(context, path) : undefined;
    const fromCloud = async ({ signal }: { signal: AbortSignal }): Promise<ProxyResponse> => {
      const answer = await next({ ...context, signal });
      const status = cloudStatusOf(answer) ?? 0;
      await rights.note(principal, path, status);
      const own = status >= 500 ? await fromHub() : undefined;
      if (own && answer.kind === "stream") answer.body.destroy();
      return own ?? answer;
    };
    return isListed ? staleIfError(context, fromCloud, fromHub) : fromCloud(context);
  };
  return { middleware: [middleware] };
}

/** Single checks, such as `/readyz/etcd`, ask about the cloud's own parts. So only the cloud answers them. */
function healthPathOf({ message }: RequestContext): string | undefined {
  const [path] = (message.url ?? "").split("?");
  return message.method === "GET" ? HEALTH_PATHS.find((known) => known === path) : undefined;
}

/** The API server's format. The verbose form names the hub as the only thing that was checked. */
function healthy({ message }: RequestContext, path: string): ProxyResponse {
  const isVerbose = new URLSearchParams(message.url?.slice(path.length)).has("verbose");
  const body = isVerbose ? `[+]edgehub ok\n${path.slice(1)} check passed\n` : "ok";
  const headers = { "content-type": "text/plain; charset=utf-8", "x-content-type-options": "nosniff" };
  return bufferedResponse({ source: "cache" }, 200, headers, Buffer.from(body));
}
