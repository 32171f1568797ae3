import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { parse } from "yaml";
import {
  Client,
  type ControlPlane,
  type Json,
  kubectl,
  type Outcome,
  Program,
  runEdgehub,
  scratchDir,
  tool,
  until,
} from "../lab/index.js";

export const TABLE = { accept: "application/json;as=Table;v=v1;g=meta.k8s.io" };

/** Saves what `edgehub kubeconfig` printed. */
export function saved({ code, stdout, stderr }: Outcome): string {
  expect(code, stderr).toBe(0);
  const file = join(scratchDir("site-api"), "kubeconfig");
  writeFileSync(file, stdout);
  return file;
}

export async function issue(cp: ControlPlane, pool: string, user: string, role: string, more: string[] = []) {
  const flags = ["--pool", pool, "--user", user, "--role", role, "--kubeconfig", cp.kubeconfig];
  return saved(await runEdgehub(["kubeconfig", ...flags, ...more]));
}

export function clientOf(kubeconfig: string, changes = {}): Client {
  const { clusters, users } = parse(readFileSync(kubeconfig, "utf8"));
  const [{ cluster }, { user }] = [clusters[0], users[0]];
  const pem = (data: string) => Buffer.from(data, "base64").toString();
  return new Client({
    url: cluster.server,
    serverName: cluster["tls-server-name"],
    ca: pem(cluster["certificate-authority-data"]),
    cert: pem(user["client-certificate-data"]),
    key: pem(user["client-key-data"]),
    ...changes,
  });
}

/** The output of a kubectl that has to succeed. */
export async function output(kubeconfig: string, ...args: string[]): Promise<string> {
  const { code, stdout, stderr } = await kubectl(kubeconfig, args);
  if (code !== 0) throw new Error(`kubectl ${args.join(" ")}: ${stderr}`);
  return stdout;
}

export async function startKubectl(kubeconfig: string, ...args: string[]) {
  const program = new Program(await tool("kubectl"), [
    "--kubeconfig",
    kubeconfig,
    "--cache-dir",
    scratchDir("kubectl"),
    ...args,
  ]);
  onTestFinished(() => program.kill());
  const printed = (text: RegExp) =>
    until(
      () => text.test(program.stdout),
      () => `kubectl to print ${text}: ${program.logs}`,
      60_000,
    );
  return Object.assign(program, { printed });
}

/** A Table with no times in it, since the two servers are not asked in the same second. */
export function timeless({ columnDefinitions, rows }: Json) {
  const withoutAge = (cell) =>
    typeof cell === "string" ? cell.replace(/(?<=^|\()(\d+[smhdy])+(?=$| ago)/, "AGE") : cell;
  return {
    columns: columnDefinitions.map(({ name, type, format, priority }) => ({ name, type, format, priority })),
    rows: rows.map(({ cells, object }) => ({ cells: cells.map(withoutAge), object })),
  };
}
