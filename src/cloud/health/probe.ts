import { type CloudResponse, LinkError } from "../contract.js";

/** What an answer to `/readyz` says against the link, if anything. A 403, 404 or 429 is a server at work. */
export function faultIn({ status, headers }: Pick<CloudResponse, "status" | "headers">): LinkError | undefined {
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
