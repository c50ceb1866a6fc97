// Serves this folder on localhost, has headless Chromium show its page, and prints the page as it then is.
// With --webgpu, the page has SwiftShader as its GPU. With --isolated, it is cross-origin isolated.
import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, normalize } from "node:path";
import { promisify } from "node:util";

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm" };
const ISOLATED = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };

// Chromium prints a page once it has loaded. An image that comes only when the page has an answer delays that.
const DELAY = `<img src="answered"><script>
  new MutationObserver(() => fetch("release")).observe(document.querySelector("output"), { childList: true });
  onerror = (message) => (document.querySelector("output").textContent = message);
</script>`;
let release;
const released = new Promise((resolve) => (release = resolve));

const server = createServer(async (request, response) => {
  const name = normalize(decodeURIComponent(request.url)).slice(1);
  if (name === "release") release();
  if (name === "answered") await released;
  const body = await readFile(name).catch(() => null);
  if (!body) return response.writeHead(404).end();
  const headers = { "Content-Type": TYPES[extname(name)] ?? "application/octet-stream" };
  response.writeHead(200, process.argv[2] === "--isolated" ? { ...headers, ...ISOLATED } : headers).write(body);
  response.end(name === "index.html" ? DELAY : "");
}).listen(0, "127.0.0.1");
await once(server, "listening");

const flags = [
  ...["--headless", "--dump-dom", "--user-data-dir=profile", "--no-first-run", "--disable-quic"],
  ...(process.argv[2] === "--webgpu" ? ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"] : ["--disable-gpu"]),
  ...["--disable-background-networking", "--disable-component-update", "--disable-sync"],
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  // Its sandbox refuses to start as root.
  ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
];
const page = `http://127.0.0.1:${server.address().port}/index.html`;
const { stdout } = await promisify(execFile)("chromium", [...flags, page], { timeout: 120_000 });
process.stdout.write(stdout);
server.close();
