import { describeFlags, parseFlags } from "../base/index.js";
import { gatewayFlags, runGateway } from "../gateway/index.js";

export function help(): string {
  return `Usage: edgehub gateway --kubeconfig FILE --client-ca-file FILE (--cert-dir DIR | --tls-cert-file FILE --tls-private-key-file FILE) [flags]

Runs in the cloud. Hubs with --gateway-addr reach the API server through it, and get only what they do not hold yet.

${describeFlags(gatewayFlags)}`;
}

export async function run(args: string[]): Promise<number> {
  await runGateway(parseFlags("edgehub gateway", gatewayFlags, args));
  return 0;
}
