/** The name of which `typed` is most likely a typo. Case and separators are ignored. */
export function nearestName(typed: string, names: string[]): string | undefined {
  const normalise = (name: string): string => name.toLowerCase().replace(/[-_. ]/g, "");
  const wanted = normalise(typed);
  const allowed = Math.min(Math.max(2, typed.length / 4), wanted.length / 2);
  const ranked = names
    .filter((name) => Math.abs(normalise(name).length - wanted.length) <= allowed)
    .map((name) => ({ name, distance: editDistance(wanted, normalise(name)) }))
    .sort((a, b) => a.distance - b.distance);
  return ranked.find(({ distance }) => distance <= allowed)?.name;
}

function editDistance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, index) => index);
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) {
      next.push(Math.min((row[j] ?? 0) + Number(a[i] !== b[j]), (row[j + 1] ?? 0) + 1, (next[j] ?? 0) + 1));
    }
    row = next;
  }
  return row[b.length] ?? 0;
}
