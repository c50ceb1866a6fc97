// Runs a module with shared memory and a weights file, on three threads if it may. It is the same
// in Node, in a page, in a worker and in a bundle.
import { load } from "./tally.js";

export async function report() {
  const [warnings, steps] = [[], []];
  console.warn = (text) => warnings.push(text);
  const model = await load(undefined, { threads: 3, onProgress: (step) => steps.push(step) });
  const { threads } = model;
  let isRight = true;
  // The context grows with each call, and the pause lets the workers fall asleep.
  for (const n of [1, 2, 3]) {
    const { wide } = model.run({ ids: new BigInt64Array(n).fill(3n) }, { n });
    isRight &&= wide.data.length === 999 * n && wide.data.every((value) => value === 93);
    await new Promise((later) => setTimeout(later, 20));
  }
  const total = model.run({ ids: new BigInt64Array() }, { n: 0 }).total.data;
  const isWhole = steps.at(-1).loaded === steps.at(-1).total;
  return `threads ${threads}, right ${isRight}, total ${total}, whole ${isWhole}, warnings [${warnings}]`;
}
