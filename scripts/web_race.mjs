// Races Netkiln against ONNX Runtime Web in Chromium, and prints a row of the manual's table.
//
//     npm install --no-save --prefix target/tools onnxruntime-web playwright-core
//     node scripts/web_race.mjs THREADS MODEL.onnx [options of `netkiln build` that fix every shape]
//
// NETKILN and CHROMIUM name those programs.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm, symlink } from "node:fs/promises";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { basename, extname, join, resolve } from "node:path";

const TOOLS = resolve(import.meta.dirname, "../target/tools/node_modules");
const TYPES = { ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm" };
const ISOLATED = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };
const [VISITS, ROUNDS] = [3, 9];

// Runs in a page. Loads a runtime, and gives the milliseconds to its first result.
async function visit({ runtime, threads, ports }) {
  const ARRAYS = { float32: Float32Array, int64: BigInt64Array, int32: Int32Array };
  const filled = ({ dtype, shape }) => {
    const data = new (ARRAYS[dtype] ?? Uint8Array)(shape.reduce((product, extent) => product * extent, 1));
    return dtype === "float32" ? data.map(Math.random) : data.fill(dtype === "int64" ? 1n : 1);
  };
  const inputs = Object.fromEntries(ports.map((port) => [port.name, filled(port)]));
  const start = performance.now();
  if (runtime === "netkiln") {
    const model = await (await import("/model.js")).load(undefined, { threads });
    globalThis.call = () => model.run(inputs);
  } else {
    const ort = await import("/ort/ort.wasm.min.mjs");
    ort.env.wasm.numThreads = threads;
    const session = await ort.InferenceSession.create("/model.onnx");
    const tensors = ports.map(({ name, dtype, shape }) => [name, new ort.Tensor(dtype, inputs[name], shape)]);
    globalThis.call = () => session.run(Object.fromEntries(tensors));
  }
  await call();
  return performance.now() - start;
}

// Runs in a page. The rest lets the other runtime's threads fall asleep.
async function burst() {
  await new Promise((rested) => setTimeout(rested, 100));
  await call();
  let [start, calls] = [performance.now(), 0];
  do await call();
  while (++calls && performance.now() < start + 100);
  return (performance.now() - start) / calls;
}

const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];
const [threads, model, options] = [Number(process.argv[2]), resolve(process.argv[3]), process.argv.slice(4)];
const site = await mkdtemp(join(tmpdir(), "web-race-"));
const target = ["--target", "wasm32-unknown-unknown", ...(threads > 1 ? ["--shared-memory"] : [])];
execFileSync(process.env.NETKILN ?? "netkiln", ["build", model, ...target, ...options, "-o", join(site, "model.wasm")]);
await symlink(model, join(site, "model.onnx"));
await symlink(join(TOOLS, "onnxruntime-web/dist"), join(site, "ort"));

// A file that a page asks for twice is counted once.
const sent = new Map();
const server = createServer(async ({ url }, response) => {
  const body = url === "/" ? "<!doctype html>" : await readFile(join(site, url)).catch(() => "");
  sent.set(url, body.length);
  response.writeHead(body ? 200 : 404, { ...ISOLATED, "Content-Type": TYPES[extname(url)] ?? "text/html" }).end(body);
}).listen(0, "127.0.0.1");
await once(server, "listening");

const { chromium } = createRequire(`${TOOLS}/`)("playwright-core");
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
async function newPage() {
  const page = await browser.newPage();
  await page.goto(`http://127.0.0.1:${server.address().port}/`);
  return page;
}
const scout = await newPage();
const ports = await scout.evaluate(async () => (await (await import("/model.js")).load()).signature.inputs);
await scout.close();

const runners = ["netkiln", "onnxruntime-web"].map((runtime) => ({ runtime, firsts: [], times: [] }));
for (let count = 0; count < VISITS; count++) {
  for (const runner of runners) {
    await runner.page?.close();
    runner.page = await newPage();
    sent.clear();
    runner.firsts.push(await runner.page.evaluate(visit, { runtime: runner.runtime, threads, ports }));
    runner.bytes = [...sent.values()].reduce((sum, bytes) => sum + bytes);
    // The engine goes on compiling for a while.
    await runner.page.waitForTimeout(500);
  }
}
for (let round = 0; round < ROUNDS; round++) {
  for (const { page, times } of runners) times.push(await page.evaluate(burst));
}
await browser.close();
server.close();
await rm(site, { recursive: true });

const both = (figure) => runners.map(figure).join(" / ");
const [ours, theirs] = runners.map(({ times }) => median(times));
const cells = [
  basename(model, ".onnx"),
  both(({ times }) => median(times).toPrecision(3)),
  (theirs / ours).toFixed(2),
  both(({ bytes }) => (bytes / 1e6).toFixed(1)),
  both(({ firsts }) => median(firsts).toFixed(0)),
];
console.log(`| ${cells.join(" | ")} |`);
