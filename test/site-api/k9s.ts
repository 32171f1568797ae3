import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { onTestFinished } from "vitest";
import { scratchDir, until } from "../lab/index.js";
import { addOnProgram } from "../lab/tools.js";

/** Runs k9s on a terminal that `script` makes. */
export async function startK9s(kubeconfig: string, view = "pods") {
  const dir = scratchDir("k9s");
  // It would otherwise look for a newer release on the internet.
  writeFileSync(join(dir, "config.yaml"), "k9s:\n  skipLatestRevCheck: true\n");
  const command =
    'stty cols 200 rows 60; exec "$K9S" --kubeconfig "$FILE" --all-namespaces --command "$VIEW" --splashless';
  const env = {
    PATH: process.env.PATH,
    HOME: dir,
    K9S_CONFIG_DIR: dir,
    K9S_LOGS_DIR: dir,
    TERM: "xterm",
    K9S: await addOnProgram("k9s"),
    FILE: kubeconfig,
    VIEW: view,
  };
  const child = spawn("script", ["--quiet", "--command", command, "/dev/null"], { env });
  onTestFinished(() => void child.kill());
  let drawn = "";
  child.stdout.setEncoding("utf8").on("data", (text) => (drawn += text));
  const screen = () => stripVTControlCharacters(drawn);
  return {
    press: (keys: string) => void child.stdin.write(keys),
    shows: (text: string) =>
      until(
        () => screen().includes(text),
        () => `k9s to show ${text}: ${screen().slice(-4000)}`,
        90_000,
      ),
  };
}
