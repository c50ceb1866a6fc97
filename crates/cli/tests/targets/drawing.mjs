// Uses the example page in a frame as wide as a phone, and prints what it says.
import { DRAWINGS } from "./strokes.mjs";

async function opened(folder) {
  const frame = document.createElement("iframe");
  Object.assign(frame, { src: `${folder}/index.html`, width: 360, height: 700 });
  await new Promise((loaded) => ((frame.onload = loaded), document.body.append(frame)));
  const find = (tag) => frame.contentDocument.querySelector(tag);
  while (find("output").textContent === "Loading") await new Promise((later) => setTimeout(later, 20));
  return find;
}

const find = await opened("whole");
const { left, top, width } = find("canvas").getBoundingClientRect();
const said = [`width ${width}`, `at first: ${find("output").textContent}`];
const send = (type, [x, y]) => {
  const place = { clientX: left + (x * width) / 100, clientY: top + (y * width) / 100 };
  find("canvas").dispatchEvent(new PointerEvent(type, { ...place, bubbles: true }));
};
const misread = DRAWINGS.filter(([digit, strokes]) => {
  find("button").click();
  for (const stroke of strokes) {
    send("pointerdown", stroke[0]);
    stroke.slice(1).forEach((point) => send("pointermove", point));
    send("pointerup", stroke.at(-1));
  }
  return !find("output").textContent.startsWith(`This is ${digit} `);
});
said.push(`misread: [${misread.map(([digit]) => digit)}]`);
find("button").click();
said.push(`cleared: ${find("output").textContent}`);
for (const folder of ["no-module", "short-module", "no-script", "short-script"]) {
  said.push(`${folder}: ${(await opened(folder))("output").textContent}`);
}
document.querySelector("output").textContent = said.join("\n");
