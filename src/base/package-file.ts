/** Locates a file of the installed package. This works both here and in dist/cli, which are equally deep. */
export function packageFile(path: string): URL {
  return new URL(`../../${path}`, import.meta.url);
}
