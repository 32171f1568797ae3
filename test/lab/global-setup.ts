import { removeAbandonedScratch } from "./scratch.js";
import { tool } from "./tools.js";

/** Fetches the servers before any test's clock runs, and tidies up after workers that were killed. */
export default async function setup(): Promise<() => void> {
  for (const name of ["kube-apiserver", "etcd", "kubectl"] as const) await tool(name);
  return removeAbandonedScratch;
}
