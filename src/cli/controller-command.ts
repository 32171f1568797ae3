import { describeFlags, parseFlags } from "../base/index.js";
import { controllerFlags, runController } from "../controller/index.js";

export function help(): string {
  return `Usage: edgehub controller [--kubeconfig FILE] [flags]

Runs in the cloud. It keeps the pods of autonomous nodes from being evicted, and approves the hubs' certificates.

${describeFlags(controllerFlags)}  --version, --help
`;
}

export async function run(args: string[]): Promise<number> {
  await runController(parseFlags("edgehub controller", controllerFlags, args));
  return 0;
}
