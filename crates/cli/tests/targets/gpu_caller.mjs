// Calls two models that are built for a GPU, in a page or in Node, and gives the device or why there is none.
import { load as loadDigits } from "./digits.js";
import { load as loadTally } from "./tally.js";

function check(actual, expected) {
  const isClose = (value, at) => Math.abs(value - expected[at]) < 1e-5;
  if (actual.length !== expected.length || !actual.every(isClose)) throw new Error(`${actual} is not ${expected}`);
}

export async function call([image, expected]) {
  const digits = await loadDigits();
  check((await digits.run({ image: Float32Array.from(image) })).probabilities.data, expected);

  const tally = await loadTally();
  const run = (...ids) => tally.run({ ids: BigInt64Array.from(ids, BigInt) }, { n: ids.length });
  // The second waits for the first, and needs a larger context.
  const [first, second] = await Promise.all([run(3), run(0, 1, 2, 3, 0, 1)]);
  check(first.total.data, [130, 231, 332]);
  check(second.total.data, [200, 307, 414]);
  check(second.wide.data, [3, 33, 63, 93, 3, 33].flatMap((sum) => Array(999).fill(sum)));
  check([await run(4).catch((error) => error.status)], [4]);
  tally.reset();
  check((await run()).total.data, [100, 200, 300]);
  tally.close();
  if (tally.device !== "cpu") check([await run(1).catch((error) => error.status)], [10]);
  return digits.device;
}
