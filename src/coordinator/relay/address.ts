import { type Address, addressOf } from "../../cloud/dial.js";

/** Reads `host:port`, with an IPv6 address in brackets. */
export function parseRelayAddress(text: string): Address | undefined {
  const isHostAndPort = /^([\w.-]+|\[[0-9a-f:.]+\]):[1-9]\d*$/i.test(text) && URL.canParse(`https://${text}`);
  return isHostAndPort ? addressOf(new URL(`https://${text}`)) : undefined;
}
