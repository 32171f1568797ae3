import { isIP, isIPv4, SocketAddress } from "node:net";

/** Normalises an address as TLS clients compare it: `::ffff:10.0.0.1` is `10.0.0.1`. */
export function canonicalAddress(text: string): string | undefined {
  if (!isIP(text) || text.includes("%")) return undefined;
  const { address } = new SocketAddress({ address: text, family: isIPv4(text) ? "ipv4" : "ipv6" });
  return address.replace(/^::ffff:(?=\d+\.)/, "");
}

/** Drops any text that is not an IP address. */
export function canonicalAddresses(texts: string[]): string[] {
  return texts.flatMap((text) => canonicalAddress(text) ?? []);
}

export function isLoopback(canonical: string): boolean {
  return canonical.startsWith("127.") || canonical === "::1";
}

export function isLinkLocal(canonical: string): boolean {
  return /^(169\.254\.|fe[89ab][0-9a-f]:)/.test(canonical);
}
