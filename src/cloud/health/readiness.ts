import { type CloudRequest, type CloudResponse, LinkError } from "../contract.js";

/**
 * Throws unless the server that `send` reaches has finished starting. It asks as the sender of `request` does, and so
 * on the same connection: a load balancer may give another connection to another server.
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
  // Some clusters hide /readyz. Discovery is allowed by a role too, so it shows that the roles have loaded.
  if (status === 403 || status === 404) status = await statusOf("/api");
  if (status !== 200) throw new LinkError("unhealthy", false, `the server is not ready (${status})`);
}
