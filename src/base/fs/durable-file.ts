import { mkdir, open, rename, rm, symlink } from "node:fs/promises";
import { dirname } from "node:path";

/** After a power cut the file is the old one or the new one, whole. Only its owner may read it. */
export async function writeDurably(path: string, text: string): Promise<void> {
  await replace(path, async (draft) => {
    const file = await open(draft, "wx", 0o600);
    try {
      await file.writeFile(text);
      await file.sync();
    } finally {
      await file.close();
    }
  });
}

export function linkDurably(path: string, target: string): Promise<void> {
  return replace(path, (draft) => symlink(target, draft));
}

async function replace(path: string, make: (draft: string) => Promise<void>): Promise<void> {
  const draft = `${path}.new`;
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  await rm(draft, { force: true });
  await make(draft);
  await rename(draft, path);
  const folder = await open(dirname(path), "r");
  await folder.sync().finally(() => folder.close());
}
