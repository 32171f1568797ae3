/** docs/reference/flags.md, made from what each command prints for --help. */
const HEAD = `# Flags

\`npm run docs:flags\` writes this page from the code.

A setting comes from the first of these that has it:

| Source | Example |
| --- | --- |
| The command line | \`--node-name edge-1\`, \`--enable-dummy-if=false\` |
| The environment | \`EDGEHUB_NODE_NAME=edge-1\`. An empty variable counts as unset |
| The YAML or JSON file of \`--config\` or \`EDGEHUB_CONFIG\` | \`node-name: edge-1\`. A relative path starts from the file's folder |

A value that ends in \`,...\` is a list: separate its entries with commas, repeat the flag, or write a YAML sequence. A list from one source replaces that of a later source whole. An unknown flag or key is an error that names the nearest right one; a misspelt variable gets a warning.

The hub reads no file unless it is given one. Commands that work on this node's hub take its ports and folders from \`/etc/edgehub/config.yaml\`, if they can read it.
`;

const FLAG = /^ {2}(--\S+.*)\n {6}(.*?)(?: Default: (.*)\.)?$/gm;

export async function flagsPage(helpOf: (command: string[]) => Promise<string>): Promise<string> {
  const [hub = "", others = ""] = (await helpOf([])).split("\nOther commands:\n");
  const sections = [section("edgehub", hub)];
  for (const name of others.match(/(?<=^ {2}edgehub )\S+/gm) ?? [])
    sections.push(section(`edgehub ${name}`, await helpOf([name])));
  return [HEAD, ...sections].join("\n");
}

function section(command: string, help: string): string {
  const cell = (text: string): string => text.replaceAll("|", "\\|");
  const prose = (text: string): string => cell(text).replace(/[<*]/g, "\\$&");
  const rows = [...help.matchAll(FLAG)].map(([, flag = "", meaning = "", fallback]) => {
    const byDefault = fallback?.includes(" ") ? prose(fallback) : fallback && `\`${cell(fallback)}\``;
    return `| \`${cell(flag)}\` | ${byDefault ?? ""} | ${prose(meaning)} |\n`;
  });
  const usage = help
    .replace(FLAG, "")
    .replace("  --version, --help", "")
    .replace(/\n{3,}/g, "\n\n")
    .trim();
  return `## ${command}\n\n\`\`\`text\n${usage}\n\`\`\`\n\n| Flag | Default | Meaning |\n| --- | --- | --- |\n${rows.join("")}`;
}
