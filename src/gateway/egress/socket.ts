import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { chmod, lstat, rename } from "node:fs/promises";
import type { Server } from "node:net";
import { dirname, join } from "node:path";
import { codeOf, InputError, messageOf } from "../../base/index.js";

/** Linux's limit. Node would cut a longer path short. */
const MAX_PATH_BYTES = 107;
/** Whoever can open the socket reaches every kubelet's port, and all that the gateway reaches. */
const MODE = 0o660;

/**
 * Listens under another name, and then renames the socket. So a new process takes over from a running one with no gap,
 * and the old one's exit removes nothing.
 */
export async function listenOnSocket(server: Server, path: string): Promise<void> {
  const temporary = join(dirname(path), `.${randomBytes(4).toString("hex")}`);
  if ([path, temporary].some((each) => Buffer.byteLength(each) > MAX_PATH_BYTES))
    throw new InputError(`--egress-socket ${path} is too long for a socket`, "choose a path of under 100 bytes");
  const existing = await lstat(path).catch(() => undefined);
  if (existing && !existing.isSocket())
    throw new InputError(`--egress-socket ${path} exists, and is not a socket`, "remove it, or choose another path");
  try {
    await once(server.listen({ path: temporary }), "listening");
    await chmod(temporary, MODE);
    await rename(temporary, path);
  } catch (error) {
    server.close();
    throw new InputError(
      `cannot make the socket ${path} (${codeOf(error) ?? messageOf(error)})`,
      "give --egress-socket a path in a folder that exists, and that this user may write",
    );
  }
}
