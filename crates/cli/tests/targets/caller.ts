// What the generated declarations must accept, and what they must refuse.
import { arrayFor, load as loadDigits } from "./digits.js";
import { load as loadTally } from "./tally.js";

const digits = await loadDigits(new URL("digits.wasm", import.meta.url));
const probabilities: Float32Array = digits.run({ image: new Float32Array(64) }).probabilities.data;
const bytes: number = new (arrayFor(digits.signature.inputs[0]))(probabilities.length).byteLength;

const tally = await loadTally(new Uint8Array(bytes));
const ids = new BigInt64Array(2);
export const shape: number[] = tally.run({ ids }, { n: 2 }).wide.shape;
export const bounds: number[] = [tally.signature.dims[0].max, tally.signature.inputs[0].bytes];
tally.reset();

const threaded = await loadTally(fetch("tally.wasm"), { threads: 2, weights: "w", onProgress: ({ total }) => total });
export const threads: number = threaded.threads;
threaded.close();

// @ts-expect-error: the wrong type of element
tally.run({ ids: new Int32Array(2) }, { n: 2 });
// @ts-expect-error: no dimensions
tally.run({ ids });
// @ts-expect-error: no input
digits.run({});
// @ts-expect-error: no such output
tally.run({ ids }, { n: 2 }).narrow;
