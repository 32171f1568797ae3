import { type CloudResponse, LinkError } from "../cloud/index.js";
import { DETAIL_HEADER, PROTOCOL_VERSION, REFUSED, VERSIONS_HEADER } from "../gateway-api/index.js";

/** What a status other than 200 from the gateway means for the link. It is never an answer of the API server. */
export function linkErrorOf({ status, headers }: Pick<CloudResponse, "status" | "headers">): LinkError {
  const versions = headers[VERSIONS_HEADER]?.toString().split(",");
  if (!versions) return new LinkError("unreachable", true, `something other than a gateway answers (${status})`);
  if (!versions.includes(PROTOCOL_VERSION)) {
    const detail = `it speaks protocol ${versions.join(" and ")}, and this hub ${PROTOCOL_VERSION}; upgrade the older one`;
    return new LinkError("unhealthy", false, detail);
  }
  const detail = new URLSearchParams(`d=${headers[DETAIL_HEADER] ?? status}`).get("d") ?? "";
  if (status === REFUSED.notANode) return new LinkError("tls", false, detail);
  if (status === REFUSED.unavailable) return new LinkError("unhealthy", false, detail);
  const isUnsent = status !== REFUSED.interrupted && Object.values<number>(REFUSED).includes(status);
  return new LinkError("reset", !isUnsent, detail);
}
