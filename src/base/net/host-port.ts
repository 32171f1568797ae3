import { type Address, addressOf } from "../../cloud/index.js";

/** As the target of a `CONNECT`, it stands for the leader's own `--collector-addr`. No real host has this name. */
export const COLLECTOR: Address = { host: "collector.invalid", port: 443 };

/** Reads `host:port`, with an IPv6 address in brackets. */
export function parseRelayAddress(text: string): Address | undefined {
  const isHostAndPort = /^([\w.-]+|\[[0-9a-f:.]+\]):[1-9]\d*$/i.test(text) && URL.canParse(`https://${text}`);
  return isHostAndPort ? addressOf(new URL(`https://${text}`)) : undefined;
}
