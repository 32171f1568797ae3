import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** Removes the given cgroups once its input closes, as it also does when this process is killed. Gives up after 30 s. */
const JANITOR = `
read _
for dir in "$@"; do
  tries=0
  until [ ! -d "$dir" ] || find "$dir" -depth -type d -exec rmdir {} +; do
    [ $((tries += 1)) -lt 300 ] || exit 1
    sleep 0.1
  done
done`;

let made = 0;

interface Hierarchy {
  mountPoint: string;
  type: string;
  options: string;
  /** Where the lab's subtrees go. */
  parent: string;
}

/** A subtree in every cgroup hierarchy, which a node sees as the whole tree. */
export class CgroupSubtree {
  readonly #hierarchies = hierarchies();
  readonly #dirs: string[];
  readonly #janitor;

  constructor() {
    const name = `edgehub-lab-${process.pid}-${++made}`;
    this.#dirs = this.#hierarchies.map(({ parent }) => join(parent, name));
    this.#janitor = spawn("sh", ["-c", JANITOR, "sh", ...this.#dirs], {
      detached: true,
      stdio: ["pipe", "ignore", "ignore"],
    });
    for (const { parent } of this.#hierarchies) makeCgroup(parent, name);
    // Version 2 allows no process in a cgroup that shares out resources, so the node's own programs live in a leaf.
    for (const dir of this.#dirs) makeCgroup(dir, "system");
  }

  /** Shell commands that move the shell to the top of the subtree, or to the leaf for the node's own programs. */
  enter(where: "top" | "system"): string {
    return this.#dirs.map((dir) => `echo $$ > '${join(dir, where === "top" ? "" : where, "cgroup.procs")}'`).join("\n");
  }

  /** Lines of "type options mount-point", for mounting the hierarchies again inside the node. */
  get mounts(): string {
    return this.#hierarchies.map(({ type, options, mountPoint }) => `${type} ${options} ${mountPoint}`).join("\n");
  }

  /** Version 2 only; call once the top is empty. */
  delegateControllers(): void {
    for (const dir of this.#dirs.filter((dir) => existsSync(join(dir, "cgroup.controllers")))) {
      for (const controller of readFileSync(join(dir, "cgroup.controllers"), "utf8").match(/\w+/g) ?? []) {
        writeFileSync(join(dir, "cgroup.subtree_control"), `+${controller}`);
      }
    }
  }

  /** The kernel kills what grows past this, as in a container with a memory limit. */
  limitMemory(bytes: number): void {
    this.delegateControllers();
    const files = this.#dirs
      .flatMap((dir) => ["memory.max", "memory.limit_in_bytes"].map((name) => join(dir, "system", name)))
      .filter((file) => existsSync(file));
    if (files.length === 0) throw new Error("This machine has no memory cgroup");
    for (const file of files) writeFileSync(file, String(bytes));
  }

  adopt(pid: number): void {
    for (const dir of this.#dirs) writeFileSync(join(dir, "system", "cgroup.procs"), String(pid));
  }

  async remove(): Promise<void> {
    this.#janitor.stdin.end();
    const [code] = await once(this.#janitor, "exit");
    if (code !== 0) throw new Error(`Processes are left in ${this.#dirs[0]}`);
  }
}

function hierarchies(): Hierarchy[] {
  const fields = (file: string, separator: string) =>
    readFileSync(file, "utf8")
      .trim()
      .split("\n")
      .map((line) => line.split(separator));
  const memberships = fields("/proc/self/cgroup", ":");
  return fields("/proc/self/mounts", " ")
    .filter(([, mountPoint, type]) => type.startsWith("cgroup") && mountPoint.startsWith("/sys/fs/cgroup"))
    .map(([, mountPoint, type, options]) => {
      // Below our own cgroup, so that its limits hold for the node too. Version 2 cannot nest under a process.
      const own = memberships.find(([, controllers]) => options.split(",").includes(controllers.split(",")[0]));
      const parent = join(mountPoint, own?.[2] ?? "");
      const kept = options.split(",").filter((option) => !option.startsWith("release_agent="));
      return { mountPoint, type, options: kept.join(","), parent: existsSync(parent) ? parent : mountPoint };
    });
}

function makeCgroup(parent: string, name: string): void {
  mkdirSync(join(parent, name));
  // A version 1 cpuset takes no process until it has been given processors and memory.
  for (const file of ["cpuset.cpus", "cpuset.mems"].filter((file) => existsSync(join(parent, name, file)))) {
    if (existsSync(join(parent, "tasks"))) writeFileSync(join(parent, name, file), readFileSync(join(parent, file)));
  }
}
