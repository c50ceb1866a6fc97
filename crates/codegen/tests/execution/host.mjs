// Serves calls as `host.c` does. Each call's memory ends where the module's does, so that reading past it traps.
import { readFileSync } from "node:fs";

const { exports } = new WebAssembly.Instance(new WebAssembly.Module(readFileSync("library.wasm")));
const input = readFileSync(0);
exports.memory.grow(Math.ceil(input.length / 65536));
const memory = new Uint8Array(exports.memory.buffer);
let at = 0;

function line() {
  const start = at;
  at = input.indexOf("\n", start) + 1;
  return input.toString("utf8", start, at - 1);
}

while (at < input.length) {
  const [name, size] = [line(), Number(line())];
  memory.set(input.subarray(at, (at += size)), memory.length - size);
  exports[name](memory.length - size);
  process.stdout.write(memory.slice(-size));
}
