import { createHash } from "node:crypto";
import { createWriteStream } from "node:fs";
import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";

export const ENVTEST_VERSION = "1.34.1";

/** From `envtest-releases.yaml` in kubernetes-sigs/controller-tools. */
const SHA512: Record<string, string> = {
  "linux-amd64":
    "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
  "linux-arm64":
    "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
  "darwin-amd64":
    "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
  "darwin-arm64":
    "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
};

export interface Archive {
  url: string;
  sha512: string;
}

/** The Kubernetes project's archive of etcd, kube-apiserver and kubectl for this machine. */
export function pinnedArchive(): Archive {
  const platform = `${process.platform}-${process.arch === "x64" ? "amd64" : process.arch}`;
  const sha512 = SHA512[platform];
  if (!sha512) throw new Error(`No Kubernetes servers are published for ${platform}. Use Linux, macOS or WSL.`);
  const release = `envtest-v${ENVTEST_VERSION}`;
  const url = `https://github.com/kubernetes-sigs/controller-tools/releases/download/${release}/${release}-${platform}.tar.gz`;
  return { url, sha512 };
}

/** Puts the archive's programs into `dir`/bin. Nothing is unpacked unless the hash is right. */
export async function unpackArchive(archive: Archive, dir: string, report: (detail: string) => void): Promise<void> {
  const file = join(dir, "download.tar.gz");
  await mkdir(dir, { recursive: true });
  try {
    const actual = await download(archive.url, file, report).catch((error) => {
      const reason = error.cause?.message || error.cause?.code || error.message;
      throw new Error(`Cannot download ${archive.url} (${reason}). Install micromamba, or set KUBEBUILDER_ASSETS.`);
    });
    if (actual !== archive.sha512) {
      throw new Error(`${archive.url} does not have the pinned SHA-512 hash, and was discarded. Try again.`);
    }
    const { extract } = await import("tar");
    await mkdir(join(dir, "bin"), { recursive: true });
    // The programs are in controller-tools/envtest/.
    await extract({ file, cwd: join(dir, "bin"), strip: 2, preserveOwner: false });
  } finally {
    await rm(file, { force: true });
  }
}

async function download(url: string, file: string, report: (detail: string) => void): Promise<string> {
  const { EnvHttpProxyAgent, fetch } = await import("undici");
  const dispatcher = new EnvHttpProxyAgent();
  try {
    const response = await fetch(url, { dispatcher });
    if (!response.ok || !response.body) throw new Error(`HTTP ${response.status}`);
    const total = Number(response.headers.get("content-length"));
    const hash = createHash("sha512");
    let received = 0;
    async function* measure(chunks: AsyncIterable<Uint8Array>) {
      for await (const chunk of chunks) {
        hash.update(chunk);
        received += chunk.length;
        report(`${(received / 1e6).toFixed(1)}${total ? ` of ${(total / 1e6).toFixed(1)}` : ""} MB`);
        yield chunk;
      }
    }
    await pipeline(measure(response.body), createWriteStream(file));
    return hash.digest("hex");
  } finally {
    await dispatcher.destroy();
  }
}
