import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseAllDocuments } from "yaml";
import { type Json, type Outcome, run, scratchDir } from "../lab/index.js";

export const CHART = fileURLToPath(new URL("../../deploy/chart", import.meta.url));

/** Real helm, with none of the user's settings. With no kubeconfig it reaches no cluster. */
export function helm(args: string[], values: Json = {}, kubeconfig = "/dev/null"): Promise<Outcome> {
  const home = scratchDir("helm");
  const file = join(home, "values.json");
  writeFileSync(file, JSON.stringify(values));
  const env = { KUBECONFIG: kubeconfig, HELM_CACHE_HOME: home, HELM_CONFIG_HOME: home, HELM_DATA_HOME: home };
  return run("helm", [...args, ...(args.includes(CHART) ? ["--values", file] : [])], { env, timeoutMs: 120_000 });
}

export function objectsIn(text: string): Json[] {
  return parseAllDocuments(text).flatMap((document) => document.toJS() ?? []);
}

export async function render(values: Json = {}, namespace = "kube-system"): Promise<Json[]> {
  const { code, stdout, stderr } = await helm(["template", "edge-hub", CHART, "--namespace", namespace], values);
  if (code !== 0) throw new Error(stderr);
  return objectsIn(stdout);
}
