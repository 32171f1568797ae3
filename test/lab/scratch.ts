import { mkdirSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const PREFIX = `edgehub-lab-${process.getuid?.() ?? 0}-`;
const ownRoot = join(tmpdir(), `${PREFIX}${process.pid}`);
let prepared = false;

/** A new empty folder, which is removed when this process ends. */
export function scratchDir(name = "dir"): string {
  if (!prepared) {
    prepared = true;
    removeAbandonedScratch();
    mkdirSync(ownRoot, { recursive: true, mode: 0o700 });
    process.once("exit", () => removeDir(ownRoot));
  }
  return mkdtempSync(join(ownRoot, `${name}-`));
}

export function removeDir(dir: string): void {
  rmSync(dir, { recursive: true, force: true, maxRetries: 3 });
}

/** A killed process cannot tidy up, so the next one does it. */
export function removeAbandonedScratch(): void {
  for (const name of readdirSync(tmpdir())) {
    const pid = name.startsWith(PREFIX) ? Number(name.slice(PREFIX.length)) : 0;
    if (pid > 0 && !isAlive(pid)) removeDir(join(tmpdir(), name));
  }
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}
