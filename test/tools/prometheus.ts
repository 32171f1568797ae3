import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parse, stringify } from "yaml";
import { Client, Daemon, freePort, type Json, scratchDir } from "../lab/index.js";

export const shipped = (name: string) => fileURLToPath(new URL(`../../deploy/monitoring/${name}`, import.meta.url));

/** Real Prometheus on the shipped configuration, but quicker and with these targets: by job, then by instance. */
export async function startPrometheus(targets: Record<string, Record<string, number>>) {
  const dir = scratchDir("prometheus");
  const config = parse(readFileSync(shipped("prometheus.yaml"), "utf8"));
  config.global = { scrape_interval: "2s", evaluation_interval: "2s" };
  config.rule_files = config.rule_files.map(shipped);
  for (const job of config.scrape_configs) {
    job.static_configs = Object.entries(targets[job.job_name]).map(([instance, port]) => ({
      targets: [`127.0.0.1:${port}`],
      labels: { instance },
    }));
  }
  writeFileSync(join(dir, "prometheus.yaml"), stringify(config));
  const address = `127.0.0.1:${await freePort()}`;
  const client = new Client({ url: `http://${address}` });
  const flags = [`--config.file=${dir}/prometheus.yaml`, `--storage.tsdb.path=${dir}/data`];
  const isReady = async () => (await client.request("GET", "/-/ready")).status === 200;
  const daemon = new Daemon("prometheus", [...flags, `--web.listen-address=${address}`], isReady);
  await daemon.start();

  const api = async (path: string, params: Record<string, string> = {}): Promise<Json> => {
    const { json, text } = await client.request("GET", `/api/v1/${path}?${new URLSearchParams(params)}`);
    if (json?.status !== "success") throw new Error(`${path} ${JSON.stringify(params)}: ${text}`);
    return json.data;
  };
  return {
    api,
    query: async (query: string): Promise<Json[]> => (await api("query", { query })).result,
    async queryLastMinute(query: string): Promise<Json[]> {
      const end = Date.now() / 1000;
      return (await api("query_range", { query, start: String(end - 60), end: String(end), step: "2" })).result;
    },
    stop: () => daemon.kill(),
  };
}
