import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { declaredMetrics, documentedMetrics, MANUAL } from "./declared-metrics.js";

test("docs/reference/metrics.md lists exactly the metrics of the code, with their types and labels", () => {
  const { declared, mentioned } = declaredMetrics();
  expect(Object.keys(declared).sort()).toEqual([...mentioned].sort());
  expect(declared.edgehub_requests_total.labels).toContain("source");
  expect(documentedMetrics(), "add, correct or remove the row in docs/reference/metrics.md").toEqual(declared);
});

test("it lists exactly the alerts that are shipped, with their severity and delay", () => {
  const { groups } = parse(readFileSync(new URL("../../deploy/monitoring/alerts.yaml", import.meta.url), "utf8"));
  const shipped = groups
    .flatMap(({ rules }) => rules)
    .map((rule) => [rule.alert, rule.labels.severity, rule.for ?? ""]);
  const rows = MANUAL.matchAll(/^\| `(EdgeHub\w+)` \| (\w+) \| (\w*) ?\|/gm);
  expect([...rows].map((row) => row.slice(1)).sort()).toEqual(shipped.sort());
});
