/** A mistake in the user's input. The command prints it as one line, with no stack trace. */
export class InputError extends Error {
  constructor(cause: string, hint: string) {
    super(`${cause}; ${hint}`.replace(/\s*[\r\n]+\s*/g, " "));
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `code` that Node and most libraries put on their errors. */
export function codeOf(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | undefined)?.code;
  return typeof code === "string" ? code : undefined;
}
