import { size } from "../../base/index.js";
import type { Report } from "./report.js";

export function monthLines({ linkUsage }: Report): (string | false | undefined)[] {
  if (!linkUsage) return [];
  const { since, sent, received, projected, wholeMonth, previous, clockBehind } = linkUsage;
  const isPartial = since.slice(8, 10) !== "01";
  const whole = isPartial && wholeMonth !== null ? `, and ${size(wholeMonth)} in a whole month` : "";
  return [
    `${size(sent + received)}: ${size(received)} in, ${size(sent)} out, since ${since.slice(0, 10)}`,
    projected === null
      ? "a projection needs an hour of counting"
      : `about ${size(projected)} by the month's end${whole}`,
    previous && `${size(previous.sent + previous.received)} in ${previous.month}`,
    clockBehind && "the clock is behind the last count, so that count's month goes on",
    "without packet headers, image pulls and pods' own traffic",
  ];
}
