// The page asks for each frame once it has the one before, and for none while it is hidden. Names go in as text.
"use strict";

const FRAME_PAUSE = 80, STATE_PAUSE = 1000, EDGE = 0.02; // A click within that share of an edge lands on it.
const cards = new Map();
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

async function get(path) {
  // Without the login that the address bar may hold, which fetch refuses.
  const reply = await fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(10000) });
  if (!reply.ok) throw new Error(reply.statusText);
  return reply;
}

class Card {
  points = [];

  constructor(camera) {
    this.element = document.querySelector("template").content.firstElementChild.cloneNode(true);
    document.querySelector("main").append(this.element);
    this.part(".view").onclick = (click) => this.add(click);
    this.part("button").onclick = () => this.sketch([]);
    this.show(camera);
    this.play();
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  show(camera) {
    this.camera = camera;
    this.element.className = camera.status;
    this.part("h2").textContent = `${camera.source} · ${camera.path}`;
    this.part(".status").textContent = camera.status;
    this.part(".reason").textContent = camera.reason;
    this.part(".rate").textContent = `${camera.fps} fps` + (camera.skipped ? `, ${camera.skipped} skipped` : "");
    if (camera.width) this.part("svg").setAttribute("viewBox", `0 0 ${camera.width} ${camera.height}`);
    else this.part(".picture").hidden = true;
  }

  async play() {
    for (const image = this.part("img"); ; await sleep(this.camera.status === "up" ? FRAME_PAUSE : STATE_PAUSE)) {
      if (document.hidden || !this.camera.width) continue;
      try {
        const jpeg = await (await get(`cameras/${this.camera.source}.jpg`)).blob(), before = image.src;
        image.src = URL.createObjectURL(jpeg);
        URL.revokeObjectURL(before);
        await image.decode();
        this.part(".picture").hidden = false;
      } catch {
        await sleep(STATE_PAUSE); // The note at the top says that the server is gone.
      }
    }
  }

  add(click) {
    const box = this.part(".view").getBoundingClientRect();
    const pixel = (share, side) => (share < EDGE ? 0 : share > 1 - EDGE ? side : Math.round(share * side));
    const x = pixel((click.clientX - box.left) / box.width, this.camera.width);
    const y = pixel((click.clientY - box.top) / box.height, this.camera.height);
    if (`${this.points.at(-1)}` !== `${[x, y]}`) this.sketch([...this.points, [x, y]]);
  }

  sketch(points) {
    this.points = points;
    const isLine = points.length === 2, source = cards.size > 1 ? `${this.camera.source}:` : "";
    const outline = points.length ? `M${points.join("L")}Z` : "";
    this.part(".shape").setAttribute("d", outline + (isLine ? arrow(...points, this.camera.width / 60) : ""));
    this.part(".dots").setAttribute("d", points.map((point) => `M${point}h0`).join(""));
    this.part("code").textContent = points.length > 1 ? `--${isLine ? "line" : "zone"} ${source}${points}` : "…";
    this.part(".tools").hidden = !points.length;
  }
}

// From the line's middle to the left, as seen from its start.
function arrow([x1, y1], [x2, y2], size) {
  const scale = size / Math.hypot(x2 - x1, y2 - y1), dx = (x2 - x1) * scale, dy = (y2 - y1) * scale;
  const at = (along, inward) => [(x1 + x2) / 2 + along * dx + inward * dy, (y1 + y2) / 2 + along * dy - inward * dx];
  return `M${at(0, 0)}L${at(0, 3)}M${at(-1, 2)}L${at(0, 3)}L${at(1, 2)}`;
}

function total([name, counts]) {
  const item = document.createElement("li"), figure = document.createElement("b");
  figure.textContent = ("occupancy" in counts ? `${counts.occupancy} inside, ` : "") + `${counts.in} in, ${counts.out} out`;
  item.append(name, figure);
  return item;
}

async function follow() {
  for (const note = document.querySelector("#note"); ; await sleep(STATE_PAUSE)) {
    try {
      const [{ cameras }, counts] = await Promise.all(["health", "counts"].map(async (path) => (await get(path)).json()));
      for (const camera of cameras) {
        if (cards.has(camera.source)) cards.get(camera.source).show(camera);
        else cards.set(camera.source, new Card(camera));
      }
      document.querySelector("#totals").replaceChildren(...Object.entries(counts).map(total));
      note.textContent = cameras.length ? "" : "No cameras. Other programs can post pictures to /v1/vision/detection.";
      document.body.className = "";
    } catch {
      note.textContent = "The server does not answer. What you see is old.";
      document.body.className = "lost";
    }
  }
}

follow();
