import { isIPv6 } from "node:net";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { InputError, messageOf, Listeners, pause, readTextFile, type Runtime } from "../../base/index.js";
import type { Access } from "../connect.js";
import type { Credentials } from "../contract.js";
import { certificatesIn } from "./pem.js";

/** Kubelet replaces a token minutes before it expires. */
const REREAD_MS = 3_000;
const UNREADABLE = "credentials-unreadable";

/** The API server and the service account that Kubernetes gives every pod. `dir` is where that is mounted. */
export async function accessInCluster(runtime: Runtime, dir: string): Promise<Access> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = "443" } = process.env;
  const server = `https://${host && isIPv6(host) ? `[${host}]` : host}:${port}`;
  if (!host || !URL.canParse(server))
    throw new InputError("--kubeconfig is missing, and this is not a pod", "name a kubeconfig file");
  let current = await readAccount(dir);
  const changed = new Listeners();
  runtime.start("credentials", async (signal) => {
    while (!signal.aborted) {
      const before = current;
      try {
        current = await readAccount(dir);
        runtime.problems.clear(UNREADABLE);
      } catch (error) {
        const cure = "mend the mount; until then the last good credentials are kept";
        runtime.problems.report({ code: UNREADABLE, message: messageOf(error), cure });
      }
      if (!isDeepStrictEqual(current, before)) changed.emit();
      await pause(REREAD_MS, signal);
    }
  });
  return { servers: [new URL(server)], credentials: { current: () => current, changed } };
}

async function readAccount(dir: string): Promise<Credentials> {
  const cure = "mount the pod's service account, or give --kubeconfig";
  const [caFile, tokenFile] = [join(dir, "ca.crt"), join(dir, "token")];
  const token = (await readTextFile(tokenFile, "the token", cure)).trim();
  if (!/^[\x21-\x7e]+$/.test(token)) throw new InputError(`${tokenFile} holds no token`, cure);
  return { token, ca: certificatesIn({ text: await readTextFile(caFile, "the CA", cure), origin: caFile }) };
}
