/** Links between the pages, and the pages that other files name, must lead somewhere. */
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const read = (path: string): string => readFileSync(join(ROOT, path), "utf8");
const exists = (path: string): boolean => existsSync(join(ROOT, path));

function filesIn(folder: string): string[] {
  return readdirSync(join(ROOT, folder), { recursive: true, encoding: "utf8" })
    .map((name) => join(folder, name))
    .filter((path) => statSync(join(ROOT, path)).isFile());
}

const MANUAL = filesIn("docs").filter((path) => path.endsWith(".md"));
const PAGES = ["README.md", "ARCHITECTURE.md", "CONTRIBUTING.md", ...MANUAL];

/** A `#` or a bracket in a code block is neither a heading nor a link. */
function proseOf(page: string): string {
  return read(page).replace(/^ *```[\s\S]*?^ *```/gm, "");
}

/** The anchors that GitHub gives a page's headings. It numbers those that repeat. */
function anchorsOf(page: string): string[] {
  const slugs = [...proseOf(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, "")
      .replaceAll(" ", "-"),
  );
  return slugs.map((slug, at) => {
    const earlier = slugs.slice(0, at).filter((other) => other === slug).length;
    return earlier === 0 ? slug : `${slug}-${earlier}`;
  });
}

function relativeLinksOf(page: string): { link: string; file: string; anchor?: string }[] {
  const prose = proseOf(page).replace(/`[^`\n]*`/g, "");
  return [...prose.matchAll(/\]\((?![a-z]+:)([^)\s]+)\)/g)].map(([, link]) => {
    const [path, anchor] = link.split("#");
    return { link, file: path ? join(dirname(page), path) : page, anchor };
  });
}

test.each(PAGES)("every relative link and anchor in %s resolves", (page) => {
  const broken = relativeLinksOf(page).filter(
    ({ file, anchor }) => !exists(file) || (anchor && !anchorsOf(file).includes(anchor)),
  );
  expect(broken.map(({ link }) => link)).toEqual([]);
});

test("the index links to every page of the manual", () => {
  const linked = ["docs/README.md", ...relativeLinksOf("docs/README.md").map(({ file }) => file)];
  expect(MANUAL.filter((page) => !linked.includes(page))).toEqual([]);
});

test("every page that the source and the shipped files mention exists", () => {
  const mentions = ["src", "deploy", "scripts", "bench", "proto"]
    .flatMap(filesIn)
    .flatMap((file) => (read(file).match(/\bdocs\/[\w/-]+\.md/g) ?? []).map((page) => ({ file, page })));
  expect(mentions).not.toEqual([]);
  expect(mentions.filter(({ page }) => !exists(page))).toEqual([]);
});
