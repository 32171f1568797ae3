/** How this node starts kubelet, and what makes it go through the hub. No file of kubelet's or kubeadm's is changed. */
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
  /** As it would start with no hub installed. */
  private readonly own: ServiceCommand;

  constructor(private readonly files: NodeFiles) {
    const own = commandOf(files, KUBELET_UNIT, { [PATHS.dropIn]: "" });
    if (!own) {
      throw new InputError(
        `there is no ${KUBELET_UNIT} under ${files.root}`,
        "join the node with kubeadm first, or run the hub by hand as docs/install.md says",
      );
    }
    this.own = own;
  }

  /** The file with kubelet's credentials. One that leads to another hub has none, so kubeadm's is tried next. */
  credentials(): NodeKubeconfig | undefined {
    return [flagValue(this.own, "kubeconfig"), KUBEADM_KUBECONFIG]
      .map((path) => readKubeconfig(this.files, path))
      .find((found) => found?.hasCredentials);
  }

  /** Where kubelet's files send it now. */
  server(): string | undefined {
    const command = commandOf(this.files, KUBELET_UNIT) ?? this.own;
    return readKubeconfig(this.files, flagValue(command, "kubeconfig"))?.server;
  }

  hostnameOverride(): string | undefined {
    return flagValue(this.own, "hostname-override")?.toLowerCase();
  }

  /** Where kubelet puts each renewed certificate, if it renews them. */
  renewedCertificate(): string | undefined {
    const config = this.files.text(flagValue(this.own, "config") ?? "/var/lib/kubelet/config.yaml") ?? "";
    const byFlag = this.own.words.some((word) => /^--rotate-certificates(=true)?$/.test(word));
    if (!byFlag && !/^[^#\n]*\brotateCertificates"?\s*:\s*true\b/m.test(config)) return undefined;
    return join(flagValue(this.own, "cert-dir") ?? "/var/lib/kubelet/pki", "kubelet-client-current.pem");
  }

  /** What kubelet needs to reach the cloud, the hub needs now. */
  proxyVariables(): [string, string][] {
    return [...this.own.environment].filter(([name, value]) => /^(https?|no)_proxy$/i.test(name) && value);
  }

  /** Sets kubeadm's variable where that is enough, so that kubelet's package may still change the command. */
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
      `${head}ExecStart=\nExecStart=${this.own.execStart} ${flags}\n`,
    ];
    const isWrapped = this.own.words.includes("-c");
    const working = candidates.find((text) => {
      const command = commandOf(this.files, KUBELET_UNIT, { [PATHS.dropIn]: text }) ?? this.own;
      return (
        flagValue(command, "kubeconfig") === PATHS.kubeletKubeconfig && !flagValue(command, "bootstrap-kubeconfig")
      );
    });
    if (working && !isWrapped) return working;
    throw new InputError(
      `${KUBELET_UNIT} runs a shell, or has a drop-in that would overrule ${PATHS.dropIn}`,
      "see systemctl cat kubelet, or set the node up by hand as docs/install.md says",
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

/** The last one counts, as it does for kubelet. */
function flagValue({ words }: ServiceCommand, name: string): string | undefined {
  const at = words.findLastIndex((word) => word === `--${name}` || word.startsWith(`--${name}=`));
  return words[at] === `--${name}` ? words[at + 1] : words[at]?.slice(`--${name}=`.length);
}
