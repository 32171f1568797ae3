/** Finds the image pulls that would fail in a real outage. A drill cuts only the hub's link, so it lets them succeed. */
import { lookup } from "node:dns/promises";
import { BlockList } from "node:net";
import { networkInterfaces } from "node:os";
import { readObjectResponse } from "../cache/index.js";
import type { Write } from "../proxy/index.js";

/** The message of kubelet's Event. Its quotes are escaped in JSON, and plain in protobuf. */
const PULLING = /Pulling image \\?"([\w./:@[\]-]+)/;
/** An image names its registry only if its first part has a dot or a port, or is `localhost`. */
const REGISTRY = /^(?:\[([\da-f:]+)\]|(localhost|[^/:]*\.[^/:]*|[^/:]+(?=:)))(?::\d+)?\//i;

/** The pull that a write of an Event reports. Kubelet names an Event after its pod, with a suffix. */
export function pullIn({ request, body, contentType }: Write): { pod: string; image: string } | undefined {
  const image = PULLING.exec(body.toString("latin1"))?.[1];
  if (!image) return undefined;
  const created = request.name ? undefined : readObjectResponse({ "content-type": contentType }, body, "json");
  const name = created?.kind === "object" ? created.item.name : request.name;
  return { pod: name.replace(/\.[^.]*$/, ""), image };
}

/** Whether the image's registry is on a network that this node is attached to. */
export async function isAtSite(image: string): Promise<boolean> {
  const [, ipv6, host = ipv6] = REGISTRY.exec(image) ?? [];
  const found = host && (await lookup(host).catch(() => undefined));
  if (!found) return false;
  const attached = new BlockList();
  for (const { address, cidr, family } of Object.values(networkInterfaces()).flatMap((each) => each ?? []))
    if (cidr) attached.addSubnet(address, Number(cidr.split("/")[1]), family === "IPv6" ? "ipv6" : "ipv4");
  return attached.check(found.address, found.family === 6 ? "ipv6" : "ipv4");
}
