/** Tells whether a registry may be at the site. */
import { readFile } from "node:fs/promises";
import { BlockList, isIP } from "node:net";
import { join } from "node:path";
import { addressOf } from "../../base/index.js";
import { asObject, asString, type JsonObject } from "../../kube/index.js";

const LOCAL_NAME = /^[^.]+$|\.(local|lan|home|home\.arpa|internal|svc|localhost)$/;
const LOCAL_RANGES = "10.0.0.0/8 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16 ::1/128 fc00::/7 fe80::/10";

const familyOf = (ip: string): "ipv4" | "ipv6" => (isIP(ip) === 6 ? "ipv6" : "ipv4");
const localAddresses = new BlockList();
for (const [ip = "", bits] of LOCAL_RANGES.split(" ").map((range) => range.split("/")))
  localAddresses.addSubnet(ip, Number(bits), familyOf(ip));

/** Whether it or one of its mirrors has a private address or name. That may still lead to the cloud, over a VPN. */
export async function mayBeAtSite(registry: string, runtimeConfig: JsonObject): Promise<boolean> {
  return [registry, ...(await mirrorsOf(registry, asObject(runtimeConfig.registry)))].some((source) => {
    const url = source.includes("://") ? source : `https://${source}`;
    const host = URL.canParse(url) ? addressOf(new URL(url)).host : "";
    return isIP(host) ? localAddresses.check(host, familyOf(host)) : LOCAL_NAME.test(host);
  });
}

/** Reads containerd's two ways to name mirrors. */
async function mirrorsOf(registry: string, { mirrors, configPath }: JsonObject): Promise<string[]> {
  const urls = [registry, "*"].flatMap((name) => asObject(asObject(mirrors)[name]).endpoint ?? []).map(asString);
  for (const folder of asString(configPath).split(":").filter(Boolean)) {
    for (const name of [registry, registry.replace(/:(\d+)$/, "_$1_"), "_default"]) {
      const text = await readFile(join(folder, name, "hosts.toml"), "utf8").catch(() => "");
      urls.push(...(text.match(/(?<=^\s*(?:\[host\.|server\s*=\s*)["'])[^"']+/gm) ?? []));
    }
  }
  return urls;
}
