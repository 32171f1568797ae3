/** The metrics as the source declares them, and as docs/reference/metrics.md lists them. */
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import ts from "typescript";

export interface Metric {
  type: string;
  labels: string[];
}

const SOURCE = fileURLToPath(new URL("../../src", import.meta.url));
export const OUR_NAME = /^(edgehub|node_yurthub)_[a-z_]+$/;
export const MANUAL = readFileSync(new URL("../../docs/reference/metrics.md", import.meta.url), "utf8");

export function documentedMetrics(): Record<string, Metric> {
  const rows = MANUAL.matchAll(/^\| `(\w+)(?:\{([\w,]+)\})?` \| (gauge|counter|histogram) \| \S/gm);
  return Object.fromEntries(
    [...rows].map(([, name, labels, type]) => [name, { type, labels: labels?.split(",") ?? [] }]),
  );
}

/** `mentioned` has every string that looks like a metric's name, so that a new way to declare one is noticed. */
export function declaredMetrics(): { declared: Record<string, Metric>; mentioned: Set<string> } {
  const found = { declared: {} as Record<string, Metric>, mentioned: new Set<string>() };
  for (const file of readdirSync(SOURCE, { recursive: true, encoding: "utf8" })) {
    const text = file.endsWith(".ts") ? readFileSync(join(SOURCE, file), "utf8") : "";
    if (!/"(edgehub|node_yurthub)_/.test(text)) continue;
    const visit = (node: ts.Node): void => {
      if (ts.isStringLiteral(node) && OUR_NAME.test(node.text)) {
        found.mentioned.add(node.text);
        const metric = declaredBy(node.parent, text);
        if (metric) found.declared[node.text] = metric;
      }
      ts.forEachChild(node, visit);
    };
    visit(ts.createSourceFile(file, text, ts.ScriptTarget.Latest, true));
  }
  return found;
}

/** `metrics.gauge(name, help, read, labels)`, or `new Gauge({ name, labelNames })`. */
function declaredBy(holder: ts.Node, source: string): Metric | undefined {
  const listIn = (code: string) => (code.startsWith("[") ? code : new RegExp(`${code} = (\\[.*?\\])`).exec(source)[1]);
  const labelsIn = (code = "[]"): string[] => [...listIn(code).matchAll(/"(\w+)"/g)].map(([, label]) => label);
  if (ts.isCallExpression(holder)) {
    const type = /\.(gauge|counter)$/.exec(holder.expression.getText())?.[1];
    return type ? { type, labels: labelsIn(holder.arguments[3]?.getText()) } : undefined;
  }
  const construction = holder.parent?.parent;
  if (!construction || !ts.isNewExpression(construction)) return undefined;
  const labels = /labelNames: (\[.*?\]|\w+)/s.exec(construction.getText())?.[1];
  return { type: construction.expression.getText().toLowerCase(), labels: labelsIn(labels) };
}
