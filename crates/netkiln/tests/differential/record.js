// Runs model.wasm on one record, as an executable would. Its argument has the inputs' sizes, and the dimensions.
import { readFileSync } from "node:fs";

import { arrayFor, load } from "./model.js";

const [sizes, dims] = JSON.parse(process.argv[2]);
const model = await load();
const record = new Uint8Array(readFileSync(0));
let end = 0;
const inputs = model.signature.inputs.map((port, index) => {
  const bytes = record.slice(end, (end += sizes[index]));
  return [port.name, new (arrayFor(port))(bytes.buffer)];
});
const outputs = model.run(Object.fromEntries(inputs), Object.fromEntries(dims));
for (const { name } of model.signature.outputs) process.stdout.write(new Uint8Array(outputs[name].data.buffer));
