import { styleText } from "node:util";

type Style = Parameters<typeof styleText>[0];

let steps = 0;

export function styled(style: Style, text: string): string {
  return process.stdout.isTTY && !process.env.NO_COLOR ? styleText(style, text) : text;
}

export function step(title: string): void {
  console.log(`\n${styled("bold", `${++steps}. ${title}`)}`);
}

export function say(text: string): void {
  console.log(`   ${text}`);
}

/** The demo claims only what it has just seen. */
export function claim(holds: boolean, text: string): void {
  if (!holds) throw new Error(`This should have held, and did not: ${text}`);
  say(styled("green", text));
}
