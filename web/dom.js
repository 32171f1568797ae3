/** DOM helpers. They never parse HTML, so text from a node cannot become markup. */

/** @typedef {Node | string | number | false | undefined} Child */

/** Control characters, and invisible marks that reorder or hide text. */
const UNSAFE_CHARACTERS = /[\p{Cc}\p{Cf}]/gu;

/**
 * @param {string} kind A tag, and any classes after dots.
 * @param {(Child | Child[])[]} children
 */
export function el(kind, ...children) {
  const [tag = "", ...classes] = kind.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  for (const child of children.flat()) {
    if (child instanceof Node) element.append(child);
    else if (child !== false && child !== undefined) element.append(String(child).replace(UNSAFE_CHARACTERS, "\ufffd"));
  }
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {Record<string, string | false>} attributes
 */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    // The Content-Security-Policy forbids the attribute, but allows the property.
    if (name === "style") element.style.cssText = value || "";
    else if (value !== false) element.setAttribute(name, value);
  }
  return element;
}

/**
 * @param {string[]} headings
 * @param {(Child | Child[])[][]} rows
 */
export function table(headings, rows) {
  const head = el("thead", el("tr", ...headings.map((heading) => el("th", heading))));
  const body = el("tbody", ...rows.map((row) => el("tr", ...row.map((cell) => el("td", cell)))));
  return el("div.scroll", el("table", head, body));
}

/**
 * @param {string} title
 * @param {Child | Child[]} aside
 * @param {(Child | Child[])[]} content
 */
export function section(title, aside, ...content) {
  const card = el("section.card", el("div.heading", el("h2", title), el("div.aside", aside)), ...content);
  return set(card, { "aria-label": title });
}

/**
 * Patches `shown` to match `wanted`. Equal nodes stay in place, so that focus and text selection survive.
 * @param {Node} shown
 * @param {Node} wanted
 */
export function update(shown, wanted) {
  const children = [...wanted.childNodes];
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
  for (const [index, child] of children.entries()) {
    const old = shown.childNodes[index];
    if (!old) shown.appendChild(child);
    else if (old.cloneNode().isEqualNode(child.cloneNode())) update(old, child);
    else old.replaceWith(child);
  }
}
