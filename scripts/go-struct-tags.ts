// Reads the field tags of the structs in a Go program, from the type information that Go compiles in for reflection.

/** Offsets in the description of a named struct type, on a 64-bit machine. Its fields follow it directly. */
const TYPE = { kind: 23, name: 40, fields: 56, fieldCount: 64, packagePath: 80, size: 96 };
const [KIND_MASK, STRUCT] = [31, 25];
const FIELD_BYTES = 24;
const ELF = { headers: 64, headerBytes: 56, headerCount: 56, offset: 8, address: 16 };

/** Each struct's tags, by a name such as `k8s.io/api/core/v1.Pod`. `program` is an ELF file. */
export function structTagsIn(program: Buffer): Map<string, string[]> {
  const word = (at: number): number => Number(program.readBigUInt64LE(at));
  const loadedAt = word(ELF.headers + ELF.address) - word(ELF.headers + ELF.offset);
  /** A length of one or two bytes, and the text. */
  const textAt = (at: number): { text: string; end: number } => {
    const isLong = program[at] >= 128;
    const start = at + (isLong ? 2 : 1);
    const end = start + (program[at] & 127) + (isLong ? program[at + 1] * 128 : 0);
    return { text: program.toString("latin1", start, end), end };
  };
  const tagAt = (name: number): string => (program[name] & 2 ? textAt(textAt(name + 1).end).text : "");

  const types: number[] = [];
  for (let at = 0; at + TYPE.size <= program.length; at += 8)
    if ((program[at + TYPE.kind] & KIND_MASK) === STRUCT && word(at + TYPE.fields) === loadedAt + at + TYPE.size)
      types.push(at);
  // Names are counted from the start of one of the program's segments.
  const segments = Array.from({ length: program.readUInt16LE(ELF.headerCount) }, (_, index) =>
    word(ELF.headers + index * ELF.headerBytes + ELF.offset),
  );
  const nameIn = (segment: number, at: number): string => textAt(segment + program.readUInt32LE(at) + 1).text;
  const segment = segments.find((each) => types.some((at) => nameIn(each, at + TYPE.name) === "*v1.Pod"));
  if (segment === undefined) throw new Error("the program's type information was not found");

  const tags = new Map<string, string[]>();
  for (const at of types) {
    const fields = Array.from(
      { length: word(at + TYPE.fieldCount) },
      (_, index) => at + TYPE.size + index * FIELD_BYTES,
    );
    tags.set(
      `${nameIn(segment, at + TYPE.packagePath)}.${nameIn(segment, at + TYPE.name)
        .split(".")
        .at(-1)}`,
      fields.map((field) => tagAt(word(field) - loadedAt)),
    );
  }
  return tags;
}
