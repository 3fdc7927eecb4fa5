// Decodes a scan from `slices.py` and draws its planes. Axes 0, 1 and 2 increase to the left, down and back.

// The array axis that is normal to each plane, its vertical and horizontal axes, and the directions at its sides.
const PLANES = {
  sagittal: { normal: 0, vertical: 1, horizontal: 2, sides: "AP" },
  coronal: { normal: 2, vertical: 1, horizontal: 0, sides: "RL" },
  axial: { normal: 1, vertical: 2, horizontal: 0, sides: "RL" },
};
const FILL_OPACITY = 0.16;
// Wide enough for the value of an anterior height.
const NAME_GAP_PIXELS = 22;
const LENGTH_COLOR = "#fff";
const ANGLE_COLOR = "#7dff6b";
// A length that is further than this from the slice is drawn dashed, without its value.
const MAX_LENGTH_OFFSET_MM = 8;

function decodeBase64(text) {
  return new Blob([Uint8Array.from(atob(text), character => character.charCodeAt(0))]);
}

async function decodeScan(content) {
  const [sliceCount, rowCount, columnCount] = content.shape;
  const voxels = new Uint8Array(sliceCount * rowCount * columnCount);
  const context = new OffscreenCanvas(columnCount, rowCount).getContext("2d", { willReadFrequently: true });
  await Promise.all(content.slices.map(async (jpeg, index) => {
    const bitmap = await createImageBitmap(decodeBase64(jpeg));
    context.drawImage(bitmap, 0, 0);
    bitmap.close();
    const rgba = context.getImageData(0, 0, columnCount, rowCount).data;
    const offset = index * rowCount * columnCount;
    for (let pixel = 0; pixel < rowCount * columnCount; pixel++) voxels[offset + pixel] = rgba[4 * pixel];
  }));

  const stream = decodeBase64(content.labels).stream().pipeThrough(new DecompressionStream("deflate"));
  const cropped = new Uint8Array(await new Response(stream).arrayBuffer());
  const labels = new Uint8Array(voxels.length);
  const [start, size] = [content.labelStart, content.labelShape];
  for (let slice = 0; slice < size[0]; slice++) {
    for (let row = 0; row < size[1]; row++) {
      const source = (slice * size[1] + row) * size[2];
      const target = ((start[0] + slice) * rowCount + start[1] + row) * columnCount + start[2];
      labels.set(cropped.subarray(source, source + size[2]), target);
    }
  }
  const { shape, spacing, segments, annotations } = content;
  const strides = [rowCount * columnCount, columnCount, 1];
  return { shape, spacing, segments, annotations, strides, voxels, labels };
}

// Returns the index of the labels' centroid, or of the center if there are no labels.
function computeLabelCentroid(scan) {
  const sums = [0, 0, 0];
  let count = 0;
  for (let offset = 0; offset < scan.labels.length; offset++) {
    if (scan.labels[offset] === 0) continue;
    count++;
    for (let axis = 0; axis < 3; axis++) sums[axis] += Math.floor(offset / scan.strides[axis]) % scan.shape[axis];
  }
  return sums.map((sum, axis) => (count ? Math.round(sum / count) : scan.shape[axis] >> 1));
}

function extractSlice(scan, array, plane, index) {
  const [width, height] = [scan.shape[plane.horizontal], scan.shape[plane.vertical]];
  const values = new Uint8Array(width * height);
  for (let row = 0; row < height; row++) {
    const offset = index * scan.strides[plane.normal] + row * scan.strides[plane.vertical];
    for (let column = 0; column < width; column++) {
      values[row * width + column] = array[offset + column * scan.strides[plane.horizontal]];
    }
  }
  return { width, height, values };
}

// In the functions below, `view` has the plane, the slice index, and the transform from pixel corners to
// CSS pixels: x = left + column * scaleX, y = top + row * scaleY.

function drawImage(context, scan, view) {
  const { width, height, values } = extractSlice(scan, scan.voxels, view.plane, view.index);
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let pixel = 0; pixel < values.length; pixel++) pixels[pixel] = 0xff000000 | (values[pixel] * 0x010101);
  const buffer = new OffscreenCanvas(width, height);
  buffer.getContext("2d").putImageData(image, 0, 0);
  context.imageSmoothingQuality = "high";
  context.drawImage(buffer, view.left, view.top, width * view.scaleX, height * view.scaleY);
}

function drawOverlay(context, scan, view) {
  const { width, height, values } = extractSlice(scan, scan.labels, view.plane, view.index);
  const regions = new Map();
  for (let row = 0; row < height; row++) {
    const [top, bottom] = [view.top + row * view.scaleY, view.top + (row + 1) * view.scaleY];
    let runStart = 0;
    for (let column = 0; column < width; column++) {
      const pixel = row * width + column;
      const label = values[pixel];
      if (label === 0) continue;
      if (!regions.has(label)) regions.set(label, { fill: new Path2D(), outline: new Path2D(), leftEdges: [] });
      const { fill, outline, leftEdges } = regions.get(label);
      const [left, right] = [view.left + column * view.scaleX, view.left + (column + 1) * view.scaleX];
      if (row === 0 || values[pixel - width] !== label) addLine(outline, [left, top], [right, top]);
      if (row === height - 1 || values[pixel + width] !== label) addLine(outline, [left, bottom], [right, bottom]);
      if (column === 0 || values[pixel - 1] !== label) {
        addLine(outline, [left, top], [left, bottom]);
        leftEdges.push([left, (top + bottom) / 2]);
        runStart = left;
      }
      if (column === width - 1 || values[pixel + 1] !== label) {
        addLine(outline, [right, top], [right, bottom]);
        fill.rect(runStart, top, right - runStart, view.scaleY);
      }
    }
  }
  context.lineWidth = 1;
  for (const [label, { fill, outline }] of regions) {
    context.fillStyle = `rgb(${scan.segments[label].color},${FILL_OPACITY})`;
    context.strokeStyle = `rgb(${scan.segments[label].color})`;
    context.fill(fill);
    context.stroke(outline);
  }
  for (const [label, { leftEdges }] of regions) {
    // Each name is left of its region, at the mean height of the leftmost edges.
    leftEdges.sort((first, second) => first[0] - second[0]);
    const leftmost = leftEdges.slice(0, Math.ceil(leftEdges.length / 2));
    const y = leftmost.reduce((sum, point) => sum + point[1], 0) / leftmost.length;
    const { name, color } = scan.segments[label];
    // The canal's name would cover the discs.
    if (name === "canal") continue;
    drawText(context, name, [leftEdges[0][0] - NAME_GAP_PIXELS, Math.max(y, view.top + 8)], `rgb(${color})`, "right");
  }
}

function addLine(path, start, end) {
  path.moveTo(...start);
  path.lineTo(...end);
}

function drawText(context, text, [x, y], color, alignment = "center", size = 13) {
  context.save();
  Object.assign(context, {
    font: `600 ${size}px system-ui, sans-serif`, textAlign: alignment, textBaseline: "middle",
    fillStyle: color, strokeStyle: "#000", lineWidth: 3, lineJoin: "round",
  });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
  context.restore();
}

function drawLine(context, start, end, color, isDashed) {
  const path = new Path2D();
  addLine(path, start, end);
  context.save();
  Object.assign(context, { strokeStyle: color, lineWidth: isDashed ? 1 : 1.5, shadowColor: "#000", shadowBlur: 2 });
  context.setLineDash(isDashed ? [3, 4] : []);
  context.stroke(path);
  context.restore();
}

function projectPoint(point, view) {
  return [
    view.left + (point[view.plane.horizontal] + 0.5) * view.scaleX,
    view.top + (point[view.plane.vertical] + 0.5) * view.scaleY,
  ];
}

function interpolatePoints(start, end, fraction) {
  return start.map((value, axis) => value + fraction * (end[axis] - value));
}

function drawLengths(context, scan, view, annotations) {
  const normal = view.plane.normal;
  const textBoxes = [];
  for (const { lines: [line], text } of annotations) {
    const offsetMm = Math.abs((line[0][normal] + line[1][normal]) / 2 - view.index) * scan.spacing[normal];
    const isDistant = offsetMm > MAX_LENGTH_OFFSET_MM;
    const [start, end] = line.map(point => projectPoint(point, view));
    drawLine(context, start, end, LENGTH_COLOR, isDistant);
    // A value that would cover another is omitted until the zoom separates them.
    const [x, y] = interpolatePoints(start, end, 0.5);
    const isCovered = textBoxes.some(([otherX, otherY]) => Math.abs(x - otherX) < 26 && Math.abs(y - otherY) < 11);
    if (!isDistant && !isCovered) textBoxes.push([x, y, text.replace(" mm", "")]);
  }
  for (const [x, y, text] of textBoxes) drawText(context, text, [x, y], LENGTH_COLOR, "center", 11);
}

// Draws both end plates of each angle on every slice, extended to the right, and joins their ends.
function drawAngles(context, view, annotations) {
  for (const { name, lines, text } of annotations) {
    const ends = lines.map(line => {
      const [left, right] = line.map(point => projectPoint(point, view)).sort((first, second) => first[0] - second[0]);
      const end = interpolatePoints(left, right, 2.4);
      drawLine(context, left, right, ANGLE_COLOR, false);
      drawLine(context, right, end, ANGLE_COLOR, true);
      return end;
    });
    drawLine(context, ends[0], ends[1], ANGLE_COLOR, true);
    const [x, y] = interpolatePoints(ends[0], ends[1], 0.5);
    const title = name.replace("_degrees", "").replaceAll("_", " ");
    drawText(context, `${title[0].toUpperCase()}${title.slice(1)} ${text}`, [x + 8, y], ANGLE_COLOR, "left");
  }
}

function drawOrientation(context, view, width, height) {
  drawText(context, view.plane.sides[0], [12, height / 2], "#fff");
  drawText(context, view.plane.sides[1], [width - 12, height / 2], "#fff");
  const lengthMm = 50 * view.pixelsPerMm < width / 3 ? 50 : 10;
  drawLine(context, [12, height - 12], [12 + lengthMm * view.pixelsPerMm, height - 12], "#fff", false);
  drawText(context, `${lengthMm} mm`, [12, height - 24], "#fff", "left");
}
