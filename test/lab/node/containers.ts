import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { type Machine, readIfPresent } from "./machine.js";

const TASKS = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";

export interface Container {
  /** New with every restart. */
  id: string;
  namespace: string;
  pod: string;
  name: string;
  /** As the node sees it. */
  pid: number;
}

/** Read from containerd's own files, which is cheap enough to poll during a measurement. Sandboxes are left out. */
export function runningContainers(machine: Machine): Container[] {
  return entries(machine.path(TASKS)).flatMap((id) => {
    const pid = Number(readIfPresent(machine.path(`${TASKS}/${id}/init.pid`)));
    const command = pid ? readIfPresent(machine.path(`/proc/${pid}/cmdline`)) : undefined;
    // A container that was created but not yet started is still runc.
    if (!command || command.endsWith("runc\0init\0")) return [];
    const { annotations = {} } = JSON.parse(readIfPresent(machine.path(`${TASKS}/${id}/config.json`)) ?? "{}");
    const cri = (key: string): string => annotations[`io.kubernetes.cri.${key}`];
    if (cri("container-type") !== "container") return [];
    return [{ id, pid, namespace: cri("sandbox-namespace"), pod: cri("sandbox-name"), name: cri("container-name") }];
  });
}

/** What the container has printed since it last started. */
export function containerOutput(machine: Machine, { namespace, pod, name }: Container): string {
  const pods = machine.path("/var/log/pods");
  const logs = entries(pods)
    .filter((dir) => dir.startsWith(`${namespace}_${pod}_`))
    .flatMap((dir) => entries(join(pods, dir, name)).map((file) => join(pods, dir, name, file)))
    .sort((a, b) => statSync(a).birthtimeMs - statSync(b).birthtimeMs);
  // Each line is "time stream tag text", and the tag P marks a line that goes on.
  const lines = (readIfPresent(logs.at(-1) ?? "") ?? "").matchAll(/^\S+ \S+ ([PF]) (.*)$/gm);
  return [...lines].map(([, tag, text]) => (tag === "F" ? `${text}\n` : text)).join("");
}

export function entries(dir: string): string[] {
  return existsSync(dir) ? readdirSync(dir) : [];
}
