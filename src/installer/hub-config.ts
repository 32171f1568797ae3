/** The hub's configuration file on the node, with the install's flags merged into it. */
import { resolve } from "node:path";
import { Document, parseDocument } from "yaml";
import {
  type Flag,
  type FlagTable,
  flagNamed,
  type GivenFlags,
  HUB_CONFIG_FILE,
  isPath,
  parseConfig,
} from "../base/index.js";

const HEADING = " The hub's settings. The keys are its flags: see edgehub --help. To apply a change: edgehub install";

export class HubConfig {
  readonly flags: GivenFlags;
  private readonly inFile: GivenFlags;

  constructor(
    private readonly table: FlagTable,
    private readonly fileText: string | undefined,
    given: GivenFlags,
  ) {
    this.inFile = parseConfig(fileText ?? "", HUB_CONFIG_FILE, table, { command: "edgehub", hasHubKeys: false });
    this.flags = new Map(this.inFile);
    for (const [name, { text, origin }] of given) {
      const known = flagNamed(table, name);
      if (!known) continue;
      // Paths are made absolute, because the service has another working directory than this command.
      const parts = known.repeatable ? text.split(",") : [text];
      const absolute = parts.map((part) => (isPath(known) && /^[^/]/.test(part) ? resolve(part) : part));
      this.flags.set(name, { text: absolute.join(","), origin });
    }
  }

  get(name: string): string | undefined {
    return this.flags.get(name)?.text || undefined;
  }

  set(name: string, text: string): void {
    this.flags.set(name, { text, origin: `--${name}` });
  }

  paths(): string[] {
    return Object.entries(this.table).flatMap(([name, known]) => (isPath(known) && this.get(name)?.split(",")) || []);
  }

  /** Returns the file's exact text if no setting changed. Otherwise it edits the text, keeping the comments. */
  text(): string {
    const changed = [...this.flags].filter(([name, { text }]) => this.inFile.get(name)?.text !== text);
    if (changed.length === 0 && this.fileText !== undefined) return this.fileText;
    const parsed: Document = parseDocument(this.fileText ?? "");
    const editsInPlace =
      this.inFile.size > 0 && parsed.errors.length === 0 && !/\u00a0|^\s*\/\//m.test(this.fileText ?? "");
    const document = editsInPlace ? parsed : Object.assign(new Document({}), { commentBefore: HEADING });
    for (const [name, { text }] of editsInPlace ? changed : this.flags) {
      document.set(name, document.createNode(yamlValue(text, flagNamed(this.table, name))));
    }
    return document.toString({ lineWidth: 0 });
  }
}

function yamlValue(text: string, known: Flag<unknown> | undefined): unknown {
  if (known?.repeatable) return text.split(",").filter(Boolean);
  const value = known?.parse(text);
  return typeof value === "boolean" || (typeof value === "number" && String(value) === text) ? value : text;
}
