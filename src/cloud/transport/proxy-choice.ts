/** Chooses the HTTP or SOCKS proxy for a server, from `proxy-url`, `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. */
import { BlockList, isIP } from "node:net";
import { addressOf, type HostPort, InputError } from "../../base/index.js";

export type Environment = Record<string, string | undefined>;

/** `origin` says where the text came from. The text is never quoted, as it may hold a password. */
export function parseProxyUrl(text: string, origin: string): URL {
  const address = text.includes("://") ? text : `http://${text}`;
  if (/^(https?|socks5h?):\/\/[^/]/i.test(address) && URL.canParse(address)) return new URL(address);
  throw new InputError(`${origin} is not an http, https or socks5 address`, "write it like http://proxy.example:3128");
}

/** The proxy through which to reach `server`, by the rules of Kubernetes' own Go clients. */
export function proxyFor(server: URL, proxyUrl: URL | undefined, env: Environment): URL | undefined {
  if (proxyUrl) return proxyUrl;
  const variable = (name: string): string => (env[name] || env[name.toLowerCase()] || "").trim();
  const name = server.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY";
  if (!variable(name)) return undefined;
  const address = addressOf(server);
  const exceptions = ["127.0.0.0/8", "::1", ...variable("NO_PROXY").toLowerCase().split(",")];
  if (address.host === "localhost" || exceptions.some((entry) => covers(entry.trim(), address))) return undefined;
  return parseProxyUrl(variable(name), name);
}

function covers(entry: string, { host, port }: HostPort): boolean {
  if (entry === "*") return true;
  const [, network, bits] = /^(.+)\/(\d+)$/.exec(entry) ?? [];
  if (network) return inNetwork(host, network, Number(bits));
  const [, bracketed, plain, onlyPort] = /^(?:\[(.+)\]|([^:]+))(?::(\d+))?$/.exec(entry) ?? [];
  const name = bracketed ?? plain ?? entry;
  if (name === "" || (onlyPort !== undefined && Number(onlyPort) !== port)) return false;
  if (isIP(name) || isIP(host)) return inNetwork(host, name);
  const domain = name.replace(/^\*\./, ".");
  return domain.startsWith(".") ? host.endsWith(domain) : host === domain || host.endsWith(`.${domain}`);
}

function inNetwork(host: string, network: string, bits?: number): boolean {
  const maxBits = isIP(network) === 6 ? 128 : 32;
  if (!isIP(host) || !isIP(network) || (bits ?? 0) > maxBits) return false;
  const list = new BlockList();
  list.addSubnet(network, bits ?? maxBits, isIP(network) === 6 ? "ipv6" : "ipv4");
  return list.check(host, isIP(host) === 6 ? "ipv6" : "ipv4");
}
