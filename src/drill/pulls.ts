/** Finds kubelet's image pulls. A drill cuts only the hub's link, so they succeed where an outage would stop them. */
import { readObjectResponse } from "../cache/index.js";
import type { Write } from "../proxy/index.js";

/** The message of kubelet's Event. Its quotes are escaped in JSON, and plain in protobuf. */
const PULLING = /Pulling image \\?"([\w./:@[\]-]+)/;

/** The pull that a write of an Event reports. Kubelet names an Event after its pod, with a suffix. */
export function pullIn({ request, body, contentType }: Write): { pod: string; image: string } | undefined {
  const image = PULLING.exec(body.toString("latin1"))?.[1];
  if (!image) return undefined;
  const created = request.name ? undefined : readObjectResponse({ "content-type": contentType }, body, "json");
  const name = created?.kind === "object" ? created.item.name : request.name;
  return { pod: name.replace(/\.[^.]*$/, ""), image };
}
