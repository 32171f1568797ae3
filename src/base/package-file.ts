/** A file of the installed package. The built command lies as deep in it as this file does. */
export function packageFile(path: string): URL {
  return new URL(`../../${path}`, import.meta.url);
}
