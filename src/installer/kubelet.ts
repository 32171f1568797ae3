/** Finds how kubelet is started, and builds the drop-in that points it at the hub. Kubeadm's files are not changed. */
import { X509Certificate } from "node:crypto";
import { dirname, join, resolve } from "node:path";
import { InputError } from "../base/index.js";
import { currentSections, type Section, textOf } from "../cloud/index.js";
import type { NodeFiles } from "./node-files.js";
import { HUB_UNIT, KUBELET_UNIT, PATHS } from "./paths.js";
import { commandOf, type ServiceCommand } from "./unit-file.js";

const KUBEADM_KUBECONFIG = "/etc/kubernetes/kubelet.conf";

export interface NodeKubeconfig {
  path: string;
  cluster: Section;
  server: string;
  hasCredentials: boolean;
  certificateFile: string | undefined;
  /** The node that its certificate names. */
  nodeName: string | undefined;
}

export class Kubelet {
  /** Kubelet's command without the hub's drop-in. */
  private readonly original: ServiceCommand;

  constructor(private readonly files: NodeFiles) {
    const original = commandOf(files, KUBELET_UNIT, { [PATHS.dropIn]: "" });
    if (!original) {
      throw new InputError(
        `there is no ${KUBELET_UNIT} under ${files.root}`,
        "join the node with kubeadm first, or run the hub by hand as docs/guide/install.md says",
      );
    }
    this.original = original;
  }

  /** Finds the kubeconfig with kubelet's credentials. One that points at another hub has none, so kubeadm's is next. */
  credentials(): NodeKubeconfig | undefined {
    return [flagValue(this.original, "kubeconfig"), KUBEADM_KUBECONFIG]
      .map((path) => readKubeconfig(this.files, path))
      .find((found) => found?.hasCredentials);
  }

  /** Returns the server that kubelet is configured to use now. */
  server(): string | undefined {
    const command = commandOf(this.files, KUBELET_UNIT) ?? this.original;
    return readKubeconfig(this.files, flagValue(command, "kubeconfig"))?.server;
  }

  hostnameOverride(): string | undefined {
    return flagValue(this.original, "hostname-override")?.toLowerCase();
  }

  /** Returns the path of kubelet's rotated certificate, if rotation is on. */
  renewedCertificate(): string | undefined {
    const config = this.files.text(flagValue(this.original, "config") ?? "/var/lib/kubelet/config.yaml") ?? "";
    const byFlag = this.original.words.some((word) => /^--rotate-certificates(=true)?$/.test(word));
    if (!byFlag && !/^[^#\n]*\brotateCertificates"?\s*:\s*true\b/m.test(config)) return undefined;
    return join(flagValue(this.original, "cert-dir") ?? "/var/lib/kubelet/pki", "kubelet-client-current.pem");
  }

  /** Returns kubelet's proxy variables, which the hub now needs to reach the cloud. */
  proxyVariables(): [string, string][] {
    return [...this.original.environment].filter(([name, value]) => /^(https?|no)_proxy$/i.test(name) && value);
  }

  /** Sets kubeadm's variable if that works, so that kubelet's package can still change ExecStart. */
  dropIn(): string {
    const head = `# Written by edgehub install, and removed by edgehub uninstall.
[Unit]
# Not Requires=: kubelet goes on while the hub restarts.
Wants=${HUB_UNIT}
After=${HUB_UNIT}

[Service]
`;
    const flags = `--kubeconfig=${PATHS.kubeletKubeconfig} --bootstrap-kubeconfig=`;
    const candidates = [
      `${head}Environment="KUBELET_KUBECONFIG_ARGS=${flags}"\n`,
      `${head}ExecStart=\nExecStart=${this.original.execStart} ${flags}\n`,
    ];
    const isWrapped = this.original.words.includes("-c");
    const working = candidates.find((text) => {
      const command = commandOf(this.files, KUBELET_UNIT, { [PATHS.dropIn]: text }) ?? this.original;
      return (
        flagValue(command, "kubeconfig") === PATHS.kubeletKubeconfig && !flagValue(command, "bootstrap-kubeconfig")
      );
    });
    if (working && !isWrapped) return working;
    throw new InputError(
      `${KUBELET_UNIT} runs a shell, or has a drop-in that would overrule ${PATHS.dropIn}`,
      "see systemctl cat kubelet, or set the node up by hand as docs/guide/install.md says",
    );
  }
}

export function readKubeconfig(files: NodeFiles, path: string | undefined): NodeKubeconfig | undefined {
  const text = path && files.text(path);
  if (!path || !text) return undefined;
  const { cluster, user } = currentSections(text, path);
  const fileOf = (section: Section, field: string): string | undefined => {
    const name = textOf(section, field, path);
    return name && resolve(dirname(path), name);
  };
  const inline = textOf(user, "client-certificate-data", path);
  const certificateFile = inline ? undefined : fileOf(user, "client-certificate");
  const certificate = inline
    ? Buffer.from(inline, "base64").toString()
    : certificateFile && files.text(certificateFile);
  return {
    path,
    cluster: { ...cluster, "certificate-authority": fileOf(cluster, "certificate-authority") },
    server: textOf(cluster, "server", path) ?? "",
    hasCredentials: Boolean(certificate || user.token || user.tokenFile),
    certificateFile,
    nodeName: nodeNameIn(certificate ?? ""),
  };
}

function nodeNameIn(certificate: string): string | undefined {
  try {
    return /^CN=system:node:(.+)$/m.exec(new X509Certificate(certificate).subject)?.[1];
  } catch {
    return undefined;
  }
}

/** The last occurrence of a flag wins, as in kubelet. */
function flagValue({ words }: ServiceCommand, name: string): string | undefined {
  const at = words.findLastIndex((word) => word === `--${name}` || word.startsWith(`--${name}=`));
  return words[at] === `--${name}` ? words[at + 1] : words[at]?.slice(`--${name}=`.length);
}
