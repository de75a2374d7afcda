// What a page.js may need. It gets the definitions that it uses, and no others.

const VIEW_SIDE = 1280; // the longer side of the canvas, whatever the photo's
const FEW_VALUES = 16; // of an output, up to which all are shown

function byId(id) {
  return document.getElementById(id);
}

/** A string among the children is text, and never markup. */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function tell(message, isError = false) {
  byId("status").textContent = message;
  byId("status").classList.toggle("error", isError);
}

function fail(error) {
  byId("answer").replaceChildren();
  tell(error.message ?? String(error), true);
}

/** Once the model is here, the page needs no connection, and so the browser is told to allow none. */
function closeConnections() {
  const policy = { httpEquiv: "Content-Security-Policy", content: "connect-src 'none'" };
  document.head.append(Object.assign(document.createElement("meta"), policy));
}

let isWarm = false;

/** The first run is far slower than the rest, so it is made twice. */
async function timed(...inputs) {
  const model = await loading;
  if (!isWarm) await model.predict(...inputs);
  isWarm = true;
  const start = performance.now();
  const answer = await model.predict(...inputs);
  const format = (ms) => `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  tell(`On this device: model ${format(answer.ms)}, total ${format(performance.now() - start)}`);
  return answer;
}

function percent(share) {
  return `${(100 * share).toFixed(1)}%`;
}

/** The golden angle sets neighbouring classes furthest apart. Each is light enough for black text. */
function colorOf(index) {
  return `hsl(${(150 + index * 137.5) % 360} 85% 68%)`;
}

function bar(label, share, fill = "") {
  const item = element("li", "", element("span", "label", label), element("span", "share", percent(share)));
  item.style.setProperty("--share", percent(share));
  item.style.setProperty("--fill", fill);
  return item;
}

function heading(name) {
  return element("h2", "", name);
}

function listGuesses(guesses) {
  return element("ol", "", ...guesses.map(({ label, probability }) => bar(label, probability)));
}

function legend(guesses) {
  return element("ol", "", ...guesses.map(({ index, label, probability }) => bar(label, probability, colorOf(index))));
}

function listBoxes(boxes) {
  if (!boxes.length) return element("p", "values", "Nothing found.");
  return element("ol", "", ...boxes.map(({ index, label, score }) => bar(label, score, colorOf(index))));
}

function listValues({ shape, values }) {
  const short = (value) => Number(value.toPrecision(6));
  if (values.length <= FEW_VALUES) return element("p", "values", Array.from(values, short).join("  "));
  const [low, high] = [Math.min, Math.max].map((pick) => short(values.reduce((one, other) => pick(one, other))));
  return element("p", "values", `${shape.join(" × ")} values, from ${low} to ${high}`);
}

/** Gives a pen that draws in the photo's own pixels. A camera's frame is left clear, over the live video. */
function drawPhoto(photo, isLive = false) {
  const canvas = byId("view");
  const zoom = VIEW_SIDE / Math.max(photo.width, photo.height);
  canvas.width = Math.ceil(photo.width * zoom);
  canvas.height = Math.ceil(photo.height * zoom);
  byId("hint").hidden = true;
  const pen = canvas.getContext("2d");
  pen.scale(zoom, zoom);
  pen.imageSmoothingQuality = "high";
  if (!isLive) pen.drawImage(photo, 0, 0);
  return pen;
}

function drawBoxes(pen, boxes) {
  const { canvas } = pen;
  const zoom = pen.getTransform().a;
  const dot = Math.max(canvas.width / canvas.clientWidth, canvas.height / canvas.clientHeight); // a CSS pixel
  const worstFirst = boxes.toReversed();
  pen.save();
  pen.resetTransform();
  Object.assign(pen, { lineWidth: 2 * dot, font: `600 ${12 * dot}px system-ui, sans-serif`, textBaseline: "middle" });
  for (const { index, left, top, right, bottom } of worstFirst) {
    pen.strokeStyle = colorOf(index);
    pen.strokeRect(left * zoom, top * zoom, (right - left) * zoom, (bottom - top) * zoom);
  }
  for (const { index, label, left, top } of worstFirst) {
    const [width, height] = [pen.measureText(label).width + 10 * dot, 18 * dot];
    const x = Math.max(0, Math.min(left * zoom - dot, canvas.width - width));
    const y = Math.max(0, top * zoom - height);
    pen.fillStyle = colorOf(index);
    pen.fillRect(x, y, width, height);
    pen.fillStyle = "black";
    pen.fillText(label, x + 5 * dot, y + height / 2);
  }
  pen.restore();
}

/** The class `background`, if there is one, stays clear. */
function drawMask(pen, { indices, width, height, left, top, right, bottom }, background = -1) {
  const cells = new OffscreenCanvas(width, height).getContext("2d");
  for (let start = 0, end = 1; start < indices.length; start = end++) {
    while (end % width && indices[end] === indices[start]) end++; // a run of one class, within a row
    if (indices[start] < 0 || indices[start] === background) continue;
    cells.fillStyle = colorOf(indices[start]);
    cells.fillRect(start % width, Math.floor(start / width), end - start, 1);
  }
  pen.save();
  Object.assign(pen, { globalAlpha: 0.5, imageSmoothingEnabled: false });
  pen.drawImage(cells.canvas, left, top, right - left, bottom - top);
  pen.restore();
}

/** Upright, and with its colours as they are stored, which is how the model was checked. */
async function readPhoto(file) {
  try {
    return await createImageBitmap(file, { colorSpaceConversion: "none" });
  } catch {
    throw new Error(`This browser cannot read ${file.name}. Choose a JPEG or a PNG.`);
  }
}

async function showFile(picker) {
  const [file] = picker.files;
  if (!file) return;
  stopCamera();
  picker.value = ""; // or the same file could not be chosen again
  tell("Loading the photo…");
  const photo = await readPhoto(file);
  await show(photo).finally(() => photo.close());
}

let session = null; // of the camera, while it is on or starting

async function showCamera() {
  if (!navigator.mediaDevices) throw new Error("The camera needs a page that is served over https.");
  const video = byId("video");
  const own = (session = Symbol());
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
  if (session !== own) return stream.getTracks().forEach((track) => track.stop());
  Object.assign(video, { srcObject: stream, hidden: false });
  byId("camera").textContent = "Stop the camera";
  await Promise.all([video.play(), loading]);
  while (session === own) {
    const frame = await createImageBitmap(video);
    if (session === own) await show(frame, true);
    frame.close();
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))); // lets a tap through
  }
}

/** The last frame stays, under what was drawn on it. */
function stopCamera() {
  const video = byId("video");
  session = null;
  if (!video.srcObject) return;
  const pen = byId("view").getContext("2d");
  pen.globalCompositeOperation = "destination-over";
  pen.drawImage(video, 0, 0);
  video.srcObject.getTracks().forEach((track) => track.stop());
  Object.assign(video, { srcObject: null, hidden: true });
  byId("camera").textContent = "Use the camera";
}

function toggleCamera() {
  if (session) return stopCamera();
  showCamera().catch((error) => {
    if (session) fail(error); // a stop also interrupts what was under way
    stopCamera();
  });
}

/** The members of an .npz, by name. */
function unzip(bytes) {
  const view = new DataView(bytes);
  const [short, long] = [(at) => view.getUint16(at, true), (at) => view.getUint32(at, true)];
  const members = new Map();
  const CENTRAL_ENTRY = 0x02014b50;
  let at = long(bytes.byteLength - 6); // where the closing record says that the directory starts
  for (; long(at) === CENTRAL_ENTRY; at += 46 + short(at + 28) + short(at + 30) + short(at + 32)) {
    const name = new TextDecoder().decode(bytes.slice(at + 46, at + 46 + short(at + 28)));
    const [isDeflated, size, header] = [short(at + 10) !== 0, long(at + 20), long(at + 42)];
    const start = header + 30 + short(header + 26) + short(header + 28);
    members.set(name.replace(/\.npy$/, ""), () => {
      const stream = new Blob([bytes.slice(start, start + size)]).stream();
      const content = isDeflated ? stream.pipeThrough(new DecompressionStream("deflate-raw")) : stream;
      return new Response(content).arrayBuffer();
    });
  }
  return members;
}

/** Of a .npy, or of an .npz's array of that name, its `x`, or its only one. */
async function readArray(file, name) {
  let bytes = await file.arrayBuffer();
  if (/\.npz$/i.test(file.name)) {
    const members = unzip(bytes);
    const read = members.get(name) ?? members.get("x") ?? (members.size === 1 && [...members.values()][0]);
    if (!read) throw new Error(`${file.name} has no array named ${name} or x.`);
    bytes = await read();
  }
  const start = new Uint8Array(bytes).indexOf("\n".charCodeAt(0), 10) + 1; // the header is one line
  const header = new TextDecoder().decode(bytes.slice(0, start));
  const [, type, sides] = /'descr': '[<|](\w+)', 'fortran_order': False, 'shape': \((.*?)\)/.exec(header) ?? [];
  const integers = { u1: Uint8Array, i1: Int8Array, i2: Int16Array, i4: Int32Array, i8: BigInt64Array };
  const Values = { f4: Float32Array, f8: Float64Array, ...integers }[type];
  if (!Values) throw new Error(`Cannot read ${file.name}. Save a float32 array in C order, with numpy.save.`);
  return { shape: sides.match(/\d+/g)?.map(Number) ?? [], values: new Values(bytes, start) };
}

/** The chosen sample, along the first axis. Only axes of length 1 may differ from `shape`. */
async function readSample(file, name, shape) {
  const array = await readArray(file, name);
  const [count, ...sides] = array.shape;
  const squeezed = (all) => all.filter((side) => side !== 1).join(", ");
  if (!count || squeezed(sides) !== squeezed(shape)) {
    const [found, wanted] = [array.shape.join(", "), squeezed(shape) || 1];
    throw new Error(`${file.name} has the shape (${found}). Give N samples as (N, ${wanted}).`);
  }
  const index = Math.min(Math.max(Math.trunc(byId("sample").value), 0), count - 1);
  Object.assign(byId("sample"), { max: count - 1, value: index });
  const size = array.values.length / count;
  return Float32Array.from(array.values.subarray(index * size, (index + 1) * size), Number);
}
