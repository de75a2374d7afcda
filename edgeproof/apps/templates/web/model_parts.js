// What a model.js may need. It gets the definitions that it uses, and no others.

const LEAST_SCORE = 0.001; // below which no box counts
const MOST_CANDIDATES = 3000; // that NMS looks at
const MOST_BOXES = 100; // in one photo
const WEIGHT_BITS = 22; // of Pillow's fixed-point weights
const STRIP_LINES = 512; // that are read at once. An iPhone's canvas holds at most 16 million pixels.

/** A file's address, wherever the page is. */
function beside(name) {
  return new URL(name, import.meta.url).href;
}

async function fetchJson(name) {
  const response = await fetch(beside(name));
  if (!response.ok) throw new Error(`Cannot load ${name}: HTTP ${response.status}`);
  return response.json();
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** A half goes to the even neighbour, as in Python. */
function roundEven(value) {
  const rounded = Math.floor(value + 0.5);
  return rounded - value === 0.5 ? rounded & ~1 : rounded;
}

function quantize(values, scale, zeroPoint) {
  const step = Math.fround(scale);
  return Uint8Array.from(values, (value) => clamp(roundEven(Math.fround(value / step)) + zeroPoint, 0, 255));
}

function dequantize(stored, scale, zeroPoint) {
  const step = Math.fround(scale);
  return new Float32Array(stored).map((integer) => (integer - zeroPoint) * step);
}

/** The fields from `start` up to `stop` have a scale of their own. Each lies `stride` from the next. */
function rescale(values, { fields, stride, start, stop }, factor) {
  for (let i = 0; i < values.length; i++) {
    const field = Math.floor(i / stride) % fields;
    if (start <= field && field < stop) values[i] *= Math.fround(factor);
  }
}

/** One for all photos, since Safari is slow to free a canvas. */
const scratch = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

/**
 * A picture has a width, a height, and a `row` and a `column` of RGBA pixels for each index. This one is on
 * white where the bitmap is transparent, and is read in strips, so that a large photo is never copied whole.
 */
function pictureOf(bitmap) {
  function reader(length, transform) {
    let first = Infinity;
    let strip;
    return (index) => {
      if (index < first || index >= first + STRIP_LINES) {
        first = index;
        Object.assign(scratch.canvas, { width: length, height: STRIP_LINES });
        scratch.fillStyle = "white";
        scratch.fillRect(0, 0, length, STRIP_LINES);
        scratch.imageSmoothingEnabled = false;
        scratch.setTransform(...transform, 0, -first);
        scratch.drawImage(bitmap, 0, 0);
        strip = new Uint32Array(scratch.getImageData(0, 0, length, STRIP_LINES).data.buffer);
      }
      return strip.subarray((index - first) * length, (index - first + 1) * length);
    };
  }

  const { width, height } = bitmap;
  return { width, height, row: reader(width, [1, 0, 0, 1]), column: reader(height, [0, 1, 1, 0]) };
}

function fromRows(rows) {
  const column = (x) => new Uint32Array(rows.length).map((_, y) => rows[y][x]);
  return { width: rows[0].length, height: rows.length, row: (y) => rows[y], column };
}

function transposed({ width, height, row, column }) {
  return { width: height, height: width, row: column, column: row };
}

/** Of a pixel: channel 0 is red, 1 green and 2 blue. */
function level(pixel, channel) {
  return (pixel >> (8 * channel)) & 255;
}

function color(red, green, blue) {
  return red | (green << 8) | (blue << 16);
}

/** With ITU-R 601's weights, rounded as Pillow does. */
function grey({ width, height, row, column }) {
  function convert(pixel) {
    const luma = (19595 * level(pixel, 0) + 38470 * level(pixel, 1) + 7471 * level(pixel, 2) + 32768) >> 16;
    return color(luma, luma, luma);
  }

  return { width, height, row: (y) => row(y).map(convert), column: (x) => column(x).map(convert) };
}

function packed({ width, height, row }) {
  const pixels = new Uint32Array(width * height);
  for (let y = 0; y < height; y++) pixels.set(row(y), y * width);
  return pixels;
}

function levels({ pixels }, channels) {
  const values = new Uint8Array(channels * pixels.length);
  for (let i = 0; i < values.length; i++) values[i] = level(pixels[Math.floor(i / channels)], i % channels);
  return values;
}

/** Keeps the central `fraction` of the short side. `place` is the whole photo's, in the input's pixels. */
function crop(photo, width, height, fraction, resize) {
  const zoom = Math.max(Math.trunc(width / fraction) / photo.width, Math.trunc(height / fraction) / photo.height);
  const [across, down] = [photo.width, photo.height].map((side) => Math.trunc(side * zoom + 1e-6));
  const place = { left: roundEven((width - across) / 2), top: roundEven((height - down) / 2), across, down };
  const seen = (side, first, length, count) => ({
    start: (-first * side) / length,
    stop: ((count - first) * side) / length,
    count,
  });
  const part = resize(photo, seen(photo.width, place.left, across, width), seen(photo.height, place.top, down, height));
  return { pixels: packed(part), place, photo };
}

/** Fits the whole photo into the central `fraction` of a frame. `place` is the photo's, in the input's pixels. */
function letterbox(photo, width, height, fraction, fill, resize) {
  const zoom = fraction * Math.min(width / photo.width, height / photo.height);
  const [across, down] = [photo.width, photo.height].map((side) => Math.max(1, roundEven(side * zoom)));
  const place = { left: Math.floor((width - across) / 2), top: Math.floor((height - down) / 2), across, down };
  const whole = resize(photo, wholeSide(photo.width, across), wholeSide(photo.height, down));
  const pixels = new Uint32Array(width * height).fill(fill);
  for (let y = 0; y < down; y++) pixels.set(whole.row(y), (place.top + y) * width + place.left);
  return { pixels, place, photo };
}

/** Keeps the whole photo, and not its aspect ratio. */
function stretch(photo, width, height, resize) {
  const whole = resize(photo, wholeSide(photo.width, width), wholeSide(photo.height, height));
  return { pixels: packed(whole), place: { left: 0, top: 0, across: width, down: height }, photo };
}

/** As a span: the stretch of a picture's side that is to become `count` pixels. */
function wholeSide(side, count) {
  return { start: 0, stop: side, count };
}

/** Pillow takes a span's ends as float32. */
function stepsOf({ start, stop, count }) {
  return { start: Math.fround(start), step: Math.fround(Math.fround(stop) - Math.fround(start)) / count };
}

/** Keys's cubic, with a = -0.5. */
function bicubic(photo, across, down) {
  const kernel = (d) => (d < 1 ? (1.5 * d - 2.5) * d * d + 1 : (((d - 5) * d + 8) * d - 4) * -0.5);
  return convolve(photo, across, down, 2, kernel);
}

/** Bilinear, as Pillow has it. */
function antialiased(photo, across, down) {
  return convolve(photo, across, down, 1, (d) => 1 - d);
}

/** Pillow 13's resize. A canvas's own differs from it, and from one browser to the next. */
function convolve(photo, across, down, radius, kernel) {
  function tapsOf(span, side) {
    const { start, step } = stepsOf(span);
    const spread = Math.max(step, 1); // a wider kernel is what antialiases
    return Array.from({ length: span.count }, (_, x) => {
      const centre = start + (x + 0.5) * step;
      const first = Math.max(0, Math.trunc(centre - radius * spread + 0.5));
      const end = Math.min(side, Math.trunc(centre + radius * spread + 0.5));
      const distances = Array.from({ length: end - first }, (_, i) => Math.abs(first + i + 0.5 - centre) / spread);
      const weights = distances.map(kernel);
      const total = weights.reduce((sum, weight) => sum + weight);
      return { first, weights: Int32Array.from(weights, (weight) => Math.round((weight / total) * 2 ** WEIGHT_BITS)) };
    });
  }

  function mix(line, { first, weights }, channel) {
    let sum = 1 << (WEIGHT_BITS - 1);
    for (let i = 0; i < weights.length; i++) sum += weights[i] * level(line[first + i], channel);
    return clamp(sum >> WEIGHT_BITS, 0, 255);
  }

  function alongRows(picture, span) {
    const taps = tapsOf(span, picture.width);
    return fromRows(
      Array.from({ length: picture.height }, (_, y) => {
        const line = picture.row(y);
        return new Uint32Array(taps.map((tap) => color(mix(line, tap, 0), mix(line, tap, 1), mix(line, tap, 2))));
      }),
    );
  }

  const alongColumns = (picture, span) => transposed(alongRows(transposed(picture), span));

  // Each pass rounds and clips, so their order shows.
  const isTall = photo.height - down.count > Math.max(0, 2 * (photo.width - across.count));
  return isTall ? alongRows(alongColumns(photo, down), across) : alongColumns(alongRows(photo, across), down);
}

function nearest(photo, across, down) {
  // The steps are summed, as in Pillow: a product may round to the other side of a pixel's edge.
  function sources(span) {
    const { start, step } = stepsOf(span);
    const centres = [start + step / 2];
    while (centres.length < span.count) centres.push(centres.at(-1) + step);
    return centres.map(Math.trunc);
  }

  const columns = sources(across);
  const pick = (line) => Uint32Array.from(columns, (x) => line[x]);
  return fromRows(sources(down).map((y) => pick(photo.row(y))));
}

/** Reads four pixels for each, in float32, as tf.image.resize does. */
function bilinear(photo, across, down) {
  const neighbours = ({ start, stop, count }, side) =>
    Array.from({ length: count }, (_, i) => {
      const centre = clamp(start + ((i + 0.5) * (stop - start)) / count - 0.5, 0, side - 1);
      return { before: Math.floor(centre), after: Math.ceil(centre), share: Math.fround(centre % 1) };
    });
  const between = (one, other, share) => Math.fround(one + Math.fround(Math.fround(other - one) * share));

  const columns = neighbours(across, photo.width);
  return fromRows(
    neighbours(down, photo.height).map((y) => {
      const [upper, lower] = [photo.row(y.before), photo.row(y.after)];
      const at = (x, channel) => between(level(upper[x], channel), level(lower[x], channel), y.share);
      const mix = (x, channel) => roundEven(between(at(x.before, channel), at(x.after, channel), x.share));
      return new Uint32Array(columns.map((x) => color(mix(x, 0), mix(x, 1), mix(x, 2))));
    }),
  );
}

function sigmoid(logit) {
  return 1 / (1 + Math.exp(-logit));
}

function softmax(logits) {
  const highest = logits[argmax(logits)];
  const odds = logits.map((logit) => Math.exp(logit - highest));
  const total = odds.reduce((sum, one) => sum + one);
  return odds.map((one) => one / total);
}

/** A single output is the probability of the second of two classes. */
function bothClasses([second]) {
  return [1 - second, second];
}

/** A tie goes to the first. */
function argmax(values) {
  let found = 0;
  for (let i = 1; i < values.length; i++) if (values[i] > values[found]) found = i;
  return found;
}

function best(probabilities, labels, top) {
  return Array.from(probabilities, (probability, index) => ({ index, label: labels[index], probability }))
    .sort((one, other) => other.probability - one.probability)
    .slice(0, top);
}

/** The classes that most positions have, each with its share of them. */
function commonest(indices, labels, top) {
  const counts = new Float64Array(labels.length);
  for (const index of indices) if (index >= 0) counts[index]++;
  const shares = counts.map((count) => count / indices.length);
  return best(shares, labels, top).filter(({ probability }) => probability > 0);
}

/** Of a table whose last axis has the `fields`. */
function rowsOf(values, fields) {
  return Array.from({ length: values.length / fields }, (_, i) => values.subarray(i * fields, (i + 1) * fields));
}

/** Of a table whose first axis has the `fields`. */
function columnsOf(values, fields) {
  const count = values.length / fields;
  const turned = values.map((_, i) => values[(i % fields) * count + Math.floor(i / fields)]);
  return rowsOf(turned, fields);
}

/** From left, top, right and bottom in the input's pixels, to those of the upright photo. */
function toPhoto([left, top, right, bottom], { place, photo }) {
  const x = (inInput) => ((inInput - place.left) * photo.width) / place.across;
  const y = (inInput) => ((inInput - place.top) * photo.height) / place.down;
  return { left: x(left), top: y(top), right: x(right), bottom: y(bottom) };
}

function fromCentre([x, y, width, height]) {
  return [x - width / 2, y - height / 2, x + width / 2, y + height / 2];
}

function scaled([left, top, right, bottom], width, height) {
  return [left * width, top * height, right * width, bottom * height];
}

function likeliest(corners, scores) {
  const index = argmax(scores);
  return { corners, index, score: scores[index] };
}

function bestFirst(candidates, minScore) {
  return candidates
    .filter(({ score }) => score >= Math.fround(Math.max(minScore, LEAST_SCORE)))
    .sort((one, other) => other.score - one.score)
    .slice(0, MOST_CANDIDATES);
}

/** NMS: drops each box that a better one of its class overlaps by more than `mostIou`. */
function suppress(candidates, mostIou) {
  const area = ([left, top, right, bottom]) => Math.max(right - left, 0) * Math.max(bottom - top, 0);

  function iou(a, b) {
    const shared = area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
    return shared / Math.max(area(a) + area(b) - shared, 1e-9);
  }

  const kept = [];
  for (const box of candidates) {
    if (!kept.some(({ corners, index }) => index === box.index && iou(corners, box.corners) > mostIou)) kept.push(box);
    if (kept.length === MOST_BOXES) break;
  }
  return kept;
}

/** A box that lies wholly outside the photo is dropped. */
function inPhoto(candidates, fitted, labels) {
  return candidates
    .slice(0, MOST_BOXES)
    .map(({ corners, index, score }) => {
      const box = toPhoto(corners, fitted);
      const [left, right] = [box.left, box.right].map((x) => clamp(x, 0, fitted.photo.width));
      const [top, bottom] = [box.top, box.bottom].map((y) => clamp(y, 0, fitted.photo.height));
      return { index, label: labels[index], score, left, top, right, bottom };
    })
    .filter(({ left, top, right, bottom }) => left < right && top < bottom);
}
