const HIDDEN = "<hidden>";
/** Keys, JSON Web Tokens, bootstrap tokens, bearer tokens, and a password in a URL. */
const CREDENTIALS = [
  /-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(-----END [A-Z ]*PRIVATE KEY-----|$)/g,
  /\beyJ[\w-]+\.[\w-]+\.[\w-]*/g,
  /(?<![\w.-])[a-z0-9]{6}\.[a-z0-9]{16}(?![\w-]|\.\w)/g,
  /(?<=\bBearer )[\w.~+/=-]{16,}/g,
  /(?<=:\/\/)[^\s/@"]{1,512}(?=@)/g,
];

/** The hub logs none of these. A client or an operator may still have put one where a name belongs. */
export function redact(text: string): string {
  return CREDENTIALS.reduce((rest, pattern) => rest.replace(pattern, HIDDEN), text);
}
