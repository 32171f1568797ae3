/** Parses, formats and matches label and field selectors as the API server does. */
export interface LabelTerm {
  key: string;
  operator: "in" | "notin" | "exists" | "absent" | ">" | "<";
  values: string[];
}

export interface FieldTerm {
  field: string;
  equal: boolean;
  value: string;
}

export class SelectorError extends Error {}

const LABEL_NAME = /^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$/;
const DNS_LABEL = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/;
const MAX_DNS_NAME = 253;
const LABEL_TOKEN = /!=|==|[!=<>(),]|[^ \t\r\n!=<>(),]+/g;
const INT64_MAX = 2n ** 63n - 1n;

/** Returns the terms in a canonical order and spelling, so that equal selectors share one view. */
export function parseLabelSelector(text: string): LabelTerm[] {
  // The server rejects this too: it reads commas two at a time, and then misses the bracket.
  if (/[^,](,,)+\)/.test(text.replace(/[ \t\r\n]/g, "")))
    throw new SelectorError("a value is missing in the label selector");
  const tokens = (text.match(LABEL_TOKEN) ?? []).reverse();
  const terms: LabelTerm[] = [];
  while (tokens.length > 0) {
    if (terms.length > 0 && tokens.pop() !== ",") throw new SelectorError("a comma is missing in the label selector");
    terms.push(takeLabelTerm(tokens));
  }
  return inCanonicalOrder(terms, formatLabelTerm);
}

/** `tokens` is reversed, so its last one is the next. */
function takeLabelTerm(tokens: string[]): LabelTerm {
  const first = tokens.pop();
  if (first === "!") return { key: labelKey(tokens.pop()), operator: "absent", values: [] };
  const key = labelKey(first);
  const termEnds = (): boolean => tokens.length === 0 || tokens.at(-1) === ",";
  if (termEnds()) return { key, operator: "exists", values: [] };
  const operator = tokens.pop();
  if (operator === "in" || operator === "notin") return { key, operator, values: takeValueSet(tokens) };
  const value = labelValue(termEnds() ? "" : (tokens.pop() ?? ""));
  if (operator === "=" || operator === "==") return { key, operator: "in", values: [value] };
  if (operator === "!=") return { key, operator: "notin", values: [value] };
  if ((operator === ">" || operator === "<") && integerOf(value) !== undefined)
    return { key, operator, values: [value] };
  throw new SelectorError(`the label selector has no valid comparison after "${key}"`);
}

function takeValueSet(tokens: string[]): string[] {
  if (tokens.pop() !== "(") throw new SelectorError('"in" and "notin" need values in brackets');
  const values = new Set<string>();
  for (let separator: string | undefined = ","; separator !== ")"; separator = tokens.pop()) {
    if (separator !== ",") throw new SelectorError("a comma or a closing bracket is missing in the label selector");
    values.add(tokens.at(-1) === "," || tokens.at(-1) === ")" ? "" : labelValue(tokens.pop() ?? ""));
  }
  return [...values].sort();
}

function labelKey(key = ""): string {
  const slash = key.indexOf("/");
  const prefixFits =
    slash < 0 ||
    (slash <= MAX_DNS_NAME &&
      key
        .slice(0, slash)
        .split(".")
        .every((part) => DNS_LABEL.test(part)));
  if (prefixFits && LABEL_NAME.test(key.slice(slash + 1))) return key;
  throw new SelectorError(`${JSON.stringify(key)} is not a label key`);
}

function labelValue(value: string): string {
  if (value === "" || LABEL_NAME.test(value)) return value;
  throw new SelectorError(`${JSON.stringify(value)} is not a label value`);
}

function integerOf(text: string | undefined): bigint | undefined {
  return text && /^\d+$/.test(text) && BigInt(text) <= INT64_MAX ? BigInt(text) : undefined;
}

export function formatLabelTerm({ key, operator, values }: LabelTerm): string {
  if (operator === "exists") return key;
  if (operator === "absent") return `!${key}`;
  if (operator === ">" || operator === "<") return `${key}${operator}${values[0]}`;
  if (values.length === 1) return `${key}${operator === "in" ? "=" : "!="}${values[0]}`;
  return `${key} ${operator} (${values.join(",")})`;
}

export function labelsMatch(terms: LabelTerm[], labels: Map<string, string>): boolean {
  return terms.every(({ key, operator, values }) => {
    const value = labels.get(key);
    if (operator === "exists" || operator === "absent") return (value !== undefined) === (operator === "exists");
    if (operator === "in" || operator === "notin") {
      return (value !== undefined && values.includes(value)) === (operator === "in");
    }
    const [actual, bound] = [integerOf(value), integerOf(values[0])];
    return actual !== undefined && bound !== undefined && (operator === ">" ? actual > bound : actual < bound);
  });
}

export function parseFieldSelector(text: string): FieldTerm[] {
  // The server skips a term whose field and value are both empty.
  const texts = (text.match(/(?:\\.?|[^\\,])+/gs) ?? []).filter((term) => !/^[!=]?=$/.test(term));
  const terms = texts.map((term): FieldTerm => {
    const [, field, operator, value = ""] = /^(.*?)(!=|==|=)(.*)$/s.exec(term) ?? [];
    if (!field || /[\\=]/.test(value.replace(/\\[\\,=]/g, ""))) {
      throw new SelectorError(`${JSON.stringify(term)} is not a field selector such as metadata.name=web`);
    }
    return { field, equal: operator !== "!=", value: value.replace(/\\(.)/g, "$1") };
  });
  return inCanonicalOrder(terms, formatFieldTerm);
}

export function formatFieldTerm({ field, equal, value }: FieldTerm): string {
  return `${field}${equal ? "=" : "!="}${value.replace(/[\\,=]/g, "\\$&")}`;
}

function inCanonicalOrder<Term>(terms: Term[], format: (term: Term) => string): Term[] {
  const byText = new Map(terms.map((term) => [format(term), term]));
  return [...byText].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, term]) => term);
}
