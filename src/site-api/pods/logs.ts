/** `kubectl logs`: checks the options, and chooses the container as kubelet does. */

import { open } from "node:fs/promises";
import { Readable } from "node:stream";
import { codeOf } from "../../base/index.js";
import { FROM_SITE } from "../../cache/index.js";
import type { ContainerRuntime } from "../../container-runtime/index.js";
import { flagOf } from "../../kube/index.js";
import { refuse } from "../../offline-writes/index.js";
import type { ProxyResponse } from "../../proxy/index.js";
import { idIn } from "../objects/runtime-status.js";
import type { Pod } from "../objects/types.js";
import { containerNameIn, listContainers, runtimeFailed } from "./containers.js";
import { type LogOptions, readLog } from "./log-file.js";

const RFC_3339 = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/;

export async function answerLogs(
  pod: Pod,
  params: URLSearchParams,
  runtime: ContainerRuntime,
  signal: AbortSignal,
): Promise<ProxyResponse> {
  const options = logOptionsIn(params);
  const name = containerNameIn(pod, params);
  const id = containerIdFor(pod, name, flagOf(params, "previous"));
  const isRunning = async (): Promise<boolean> =>
    (await listContainers(pod, runtime)).some((each) => each.id === id && each.state === "running");
  // The cloud can write any ID into a status, so it must be one of this pod's.
  const container = (await listContainers(pod, runtime)).find((each) => each.id === id);
  if (!container)
    return refuse(
      400,
      `kubelet has removed that run of container "${name}" in pod "${pod.metadata.name}", and its log`,
    );
  const { logPath } = await runtime.containerDetails(container.id).catch(runtimeFailed);
  const file = await open(logPath).catch((error) =>
    refuse(503, `the hub cannot read ${logPath} (${codeOf(error)}); if it runs as a pod, mount /var/log/pods into it`),
  );
  signal.addEventListener("abort", () => void file.close());
  if (signal.aborted) await file.close();
  const body = Readable.from(readLog({ file, path: logPath, isRunning }, options, signal), { objectMode: false });
  return {
    ...FROM_SITE,
    kind: "stream",
    status: 200,
    headers: { "content-type": "text/plain", "x-content-type-options": "nosniff" },
    body,
  };
}

export function logOptionsIn(params: URLSearchParams): LogOptions {
  const numberIn = (name: string, least: number): number | undefined => {
    const text = params.get(name);
    if (text === null) return undefined;
    return /^\d{1,18}$/.test(text) && Number(text) >= least
      ? Number(text)
      : refuse(400, `${name} must be a whole number, ${least} or more`);
  };
  const [seconds, time, stream] = [numberIn("sinceSeconds", 1), params.get("sinceTime"), params.get("stream") ?? "All"];
  if (time !== null && !(RFC_3339.test(time) && Date.parse(time) >= 0))
    refuse(400, "sinceTime must be a time such as 2030-01-31T08:00:00Z");
  if (time !== null && seconds !== undefined) refuse(400, "at most one of sinceTime and sinceSeconds may be given");
  if (!["All", "Stdout", "Stderr"].includes(stream)) refuse(400, "stream must be All, Stdout or Stderr");
  return {
    follow: flagOf(params, "follow"),
    timestamps: flagOf(params, "timestamps"),
    tailLines: numberIn("tailLines", 0),
    limitBytes: numberIn("limitBytes", 1),
    since: time !== null ? Date.parse(time) : seconds && Date.now() - seconds * 1000,
    stream: stream === "All" ? undefined : stream.toLowerCase(),
  };
}

function containerIdFor({ metadata, status }: Pod, name: string, isPrevious: boolean): string | undefined {
  const all = [status.containerStatuses, status.initContainerStatuses, status.ephemeralContainerStatuses];
  const { state = {}, lastState = {}, containerID } = all.flat().find((each) => each?.name === name) ?? {};
  const which = `container "${name}" in pod "${metadata.name}"`;
  const last = lastState.terminated?.containerID;
  if (isPrevious) return last ? idIn(last) : refuse(400, `previous terminated ${which} not found`);
  const id = state.running ? containerID : state.terminated?.containerID || last;
  if (id) return idIn(id);
  return refuse(
    400,
    `${which} is ${state.terminated ? "terminated" : `waiting to start: ${state.waiting?.reason ?? "it is not created yet"}`}`,
  );
}
