import { formatHostPort } from "../../base/index.js";
import { RELAY_PORT } from "../../pool-api/index.js";
import type { PoolSettings } from "../flags.js";
import type { SitePool } from "../site.js";

/** The `host:port` of this hub's relay, or empty if it has none. A managed pool knows the node's own address. */
export function relayAddressOf(settings: Pick<PoolSettings, "relay-address" | "node-name">, pool: SitePool): string {
  const given = settings["relay-address"];
  if (given) return given === "none" ? "" : given;
  const own = pool.members?.find(({ node }) => node === settings["node-name"])?.address;
  return own ? formatHostPort({ host: own, port: RELAY_PORT }) : "";
}
