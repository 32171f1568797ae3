import { describeFlags, parseFlags } from "../base/index.js";
import { collectorFlags, runCollector } from "../collector/index.js";

export function help(): string {
  return `Usage: edgehub collector --tls-cert-file FILE --tls-private-key-file FILE --client-ca-file FILE [flags]

Runs in the cloud. Hubs with --collector-addr report to it, and it serves their states to \`edgehub fleet\` and on a page.

${describeFlags(collectorFlags)}`;
}

export async function run(args: string[]): Promise<number> {
  await runCollector(parseFlags("edgehub collector", collectorFlags, args));
  return 0;
}
