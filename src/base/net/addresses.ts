import { isIP, isIPv4, SocketAddress } from "node:net";

/** Normalises an address, so that equal addresses are equal strings. */
export function canonicalIp(ip: string): string {
  return isIPv4(ip) ? ip : new SocketAddress({ address: ip, family: "ipv6" }).address;
}

export function isWildcard(ip: string): boolean {
  return ["0.0.0.0", "::"].includes(canonicalIp(ip));
}

/** An address at which a listener bound to `ip` is reached from this machine. */
export function reachableAt(ip: string): string {
  if (!isWildcard(ip)) return canonicalIp(ip);
  return isIPv4(ip) ? "127.0.0.1" : "::1";
}

export function defaultPodAddress(bindAddress: string): string {
  return isIPv4(bindAddress) ? "169.254.2.1" : "fd00::2:1";
}

/** Whether pods may be sent to the hub at `ip`. The excluded ones are Calico's gateway and OpenYurt's tunnel. */
export function isPodAddress(ip: string): boolean {
  if (!isIP(ip) || isWildcard(ip)) return false;
  return !isIPv4(ip) || (ip.startsWith("169.254.") && !ip.startsWith("169.254.31.") && ip !== "169.254.1.1");
}
