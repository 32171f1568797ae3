/** The three CAs whose certificates the site API knows: root's, the technicians' and the nodes'. */
import { readTextFile } from "../base/index.js";
import { certificates, type KeyPair } from "../certificates/index.js";
import { certificatesIn, keyPairIn } from "../cloud/index.js";
import { coordinator } from "../coordinator/index.js";
import { filters, type SettingsConfigMap } from "../filters/index.js";
import type { RecordTable } from "../storage/index.js";
import { CA_ANNOTATION } from "./contract.js";
import type { SiteHub } from "./feature.js";

const [ROOT_KEY, TECHNICIAN_KEY] = ["root-ca", "technician-ca"];
/** How long a technician's first request waits for the settings. */
const SETTINGS_WAIT_MS = 3_000;

export class Authorities {
  /** It signs root's certificates, and is also the server's certificate for root. Only this node trusts it. */
  root: KeyPair | undefined;
  /** The ConfigMap may be kept off the disk. */
  private storedTechnicianCa: string | undefined;
  private nodeCaFromFile: string | undefined;
  private readonly settingsConfigMap: SettingsConfigMap;

  constructor(
    private readonly hub: SiteHub,
    private readonly table: RecordTable,
  ) {
    this.settingsConfigMap = hub.use(filters).settingsConfigMap;
  }

  get pool(): string | undefined {
    return this.hub.use(coordinator).site.pool?.name || this.hub.settings["nodepool-name"] || undefined;
  }

  get serving(): KeyPair | undefined {
    return this.hub.use(certificates).serving.current();
  }

  get nodeCa(): string | undefined {
    return this.nodeCaFromFile ?? this.hub.access.credentials.current().ca;
  }

  get technicianCa(): string | undefined {
    return (this.settingsConfigMap.annotation(CA_ANNOTATION) ?? this.storedTechnicianCa) || undefined;
  }

  async load(): Promise<void> {
    const { settings } = this.hub;
    const stored = await this.table.get(ROOT_KEY);
    this.root = stored && JSON.parse(stored.value.toString());
    this.storedTechnicianCa = (await this.table.get(TECHNICIAN_KEY))?.value.toString();
    this.settingsConfigMap.changed.add(() => {
      const ca = this.technicianCa;
      if (ca === this.storedTechnicianCa) return;
      this.storedTechnicianCa = ca;
      void (ca ? this.table.put(TECHNICIAN_KEY, Buffer.from(ca)) : this.table.delete(TECHNICIAN_KEY));
    });
    // The technicians' CA must be on disk before the link drops.
    if (settings["site-bind-address"] !== "127.0.0.1") this.settingsConfigMap.follow();
    await this.reread();
  }

  /** Reads the nodes' CA again, if it has a file of its own. The relay reports a bad one. */
  async reread(): Promise<void> {
    const origin = this.hub.settings["relay-client-ca-file"];
    const read = async (): Promise<string> => certificatesIn({ text: await readTextFile(origin, "", ""), origin });
    if (origin) this.nodeCaFromFile = await read().catch(() => this.nodeCaFromFile);
  }

  async untilSettingsAreRead(): Promise<void> {
    const { settingsConfigMap } = this;
    settingsConfigMap.follow();
    const cannotTell =
      settingsConfigMap.isForbidden || (this.storedTechnicianCa && this.hub.cloud.link.state === "offline");
    if (settingsConfigMap.data() || cannotTell) return;
    await settingsConfigMap.changed.next(AbortSignal.timeout(SETTINGS_WAIT_MS));
  }

  /** The offer is taken if there is no CA yet. So the hub needs no code to make certificates. */
  async rootOr(offer: KeyPair): Promise<KeyPair | undefined> {
    try {
      this.root ??= keyPairIn({ text: offer.cert, origin: "" }, { text: offer.key, origin: "" });
    } catch {
      return undefined;
    }
    await this.table.put(ROOT_KEY, Buffer.from(JSON.stringify(this.root)));
    return this.root;
  }
}
