/** The API server's rules for names, labels and annotations. */

/** The keys and values of one object's annotations together. */
export const MAX_ANNOTATION_BYTES = 256 * 1024;
const NAME = /^[a-z\d]([\w.-]{0,61}[a-z\d])?$/i;
const LABEL = /^[a-z\d]([a-z\d-]{0,61}[a-z\d])?$/;
const SUBDOMAIN = /^(?=.{1,253}$)[a-z\d]([a-z\d-]*[a-z\d])?(\.[a-z\d]([a-z\d-]*[a-z\d])?)*$/;

/** The rule for a namespace's name. */
export function isDnsLabel(text: string): boolean {
  return LABEL.test(text);
}

/** The rule for the name of most objects. */
export function isDnsSubdomain(text: string): boolean {
  return SUBDOMAIN.test(text);
}

export function isLabelValue(text: string): boolean {
  return text === "" || NAME.test(text);
}

/** The rule for a label's key: a name, with an optional prefix and a slash before it. */
export function isQualifiedName(key: string): boolean {
  const slash = key.indexOf("/");
  return NAME.test(key.slice(slash + 1)) && (slash < 0 || isDnsSubdomain(key.slice(0, slash)));
}
