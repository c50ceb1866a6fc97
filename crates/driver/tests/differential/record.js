// For each line of its input, which has a folder, the inputs' sizes and the dimensions, runs model.wasm on the file
// `record` there. It writes the file `outputs`, and answers with a line that is empty or has the error.
import { readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setFlagsFromString } from "node:v8";

if (parseInt(process.versions.node) < 21) setFlagsFromString("--experimental-wasm-relaxed-simd");

async function run(folder, sizes, dims) {
  const { arrayFor, load } = await import(`${folder}/model.js`);
  const model = await load();
  const record = new Uint8Array(readFileSync(`${folder}/record`));
  let end = 0;
  const inputs = model.signature.inputs.map((port, index) => {
    const bytes = record.slice(end, (end += sizes[index]));
    return [port.name, new (arrayFor(port))(bytes.buffer)];
  });
  const outputs = model.run(Object.fromEntries(inputs), Object.fromEntries(dims));
  const buffers = model.signature.outputs.map(({ name }) => new Uint8Array(outputs[name].data.buffer));
  writeFileSync(`${folder}/outputs`, Buffer.concat(buffers));
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(await run(...JSON.parse(line)).then(() => "", (error) => JSON.stringify(error.stack)));
}
