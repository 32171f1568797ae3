import { type CloudRequest, type CloudResponse, LinkError } from "../contract.js";

/** The link failure that a response to `/readyz` shows, if any. A 403, 404 or 429 comes from a working server. */
export function linkErrorOf({ status, headers }: Pick<CloudResponse, "status" | "headers">): LinkError | undefined {
  if (status === 401) return new LinkError("unauthorized", true, "the server does not accept the node's credentials");
  const isPage = status < 300 && String(headers["content-type"]).startsWith("text/html");
  const isRedirect = status >= 300 && status < 400 && status !== 304;
  if (isPage || isRedirect || status === 407 || status === 511) {
    return new LinkError(
      "unreachable",
      true,
      `something other than the API server answers (${status}), such as a captive portal`,
    );
  }
  return status >= 500 ? new LinkError("unhealthy", true, `the server answers ${status} to /readyz`) : undefined;
}

/**
 * Throws unless the server that `send` reaches has finished starting. The check uses the credentials of `request`, and
 * so the same connection, because a load balancer may send another connection to another server.
 */
export async function assertReady(
  { credentialMode, headers: { authorization }, signal, account }: CloudRequest,
  send: (request: CloudRequest) => Promise<CloudResponse>,
): Promise<void> {
  let sender = { credentialMode, headers: authorization ? { authorization } : {} };
  const statusOf = async (path: string): Promise<number> => {
    const response = await send({ ...sender, method: "GET", path, signal, account: { ...account, verb: "get" } });
    for await (const _ of response.body);
    return response.status;
  };
  let status = await statusOf("/readyz");
  if (status === 401 && credentialMode === "caller") {
    sender = { credentialMode: "node", headers: {} };
    status = await statusOf("/readyz");
  }
  // Some clusters hide /readyz. Discovery also needs an RBAC role, so it shows that the roles have loaded.
  if (status === 403 || status === 404) status = await statusOf("/api");
  if (status !== 200) throw new LinkError("unhealthy", false, `the server is not ready (${status})`);
}
