type LogMethod = (fields: object, message: string) => void;

/** The part of pino that the hub's parts use. Tokens and Secret data never go into `fields`. */
export interface Log {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
}
