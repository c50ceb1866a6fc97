// Calls two models through their JavaScript modules, and prints "ok".
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { load as loadDigits } from "./digits.js";
import { load as loadSized } from "./sized.js";
import { load as loadTally } from "./tally.js";

const [image, expected] = JSON.parse(readFileSync("expected.json"));
const digits = await loadDigits();
const [probabilities] = Object.values(digits.run({ image: Float32Array.from(image) }));
assert.deepEqual(probabilities.shape, [1, 10]);
expected.forEach((wanted, digit) => assert(Math.abs(probabilities.data[digit] - wanted) < 1e-5));
assert.throws(() => digits.run({ image }), TypeError);
assert.throws(() => digits.run({ image: new Float32Array(63) }), RangeError);

const tally = await loadTally(readFileSync("tally.wasm"));
const run = (...ids) => tally.run({ ids: BigInt64Array.from(ids, BigInt) }, { n: ids.length });
const { wide, total } = run(3, 1);
assert.deepEqual(wide.shape, [2, 999]);
assert.deepEqual([...wide.data], [...Array(999).fill(93), ...Array(999).fill(33)]);
assert.deepEqual([...total.data], [140, 242, 344]);
assert.deepEqual([...run(0).total.data], [140, 243, 346]);
// The second index would be in range if it lost its high half.
for (const outside of [4, 2 ** 32 + 1]) assert.throws(() => run(outside), { status: 4, message: /lookup/ });
assert.throws(() => tally.run({ ids: new BigInt64Array(1) }), /dimension "n"/);
tally.reset();
assert.deepEqual([...run().total.data], [100, 200, 300]);

const sized = await loadSized();
const negate = (length) => sized.run({ x: new Float32Array(8), y: new Float32Array(length) }, { n: 4, "row count": 2 });
assert.deepEqual(negate(60).negated.shape, [15, 4]);
for (const length of [59, 61]) assert.throws(() => negate(length), RangeError);
process.stdout.write("ok");
