// The slice viewer's state and controls. It loads a scan's script when that scan is opened.

const viewer = document.getElementById("viewer");
const controls = document.getElementById("controls").elements;
const canvas = viewer.querySelector("canvas");
const message = document.getElementById("message");
const TOGGLE_KEYS = { o: controls.overlay, l: controls.lengths, a: controls.angles };
const SLICE_KEYS = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1 };
// A touchpad sends many small wheel events for one step.
const WHEEL_STEP_PIXELS = 40;
const MAX_CLICK_DISTANCE_PIXELS = 4;

// `cursor` is the voxel index that all three planes pass through. `center` is the index at the canvas's center.
const state = { card: null, script: null, scan: null, cursor: null, center: null, wheelPixels: 0, drag: null };

function openScan(card) {
  state.script?.remove();
  const script = document.createElement("script");
  Object.assign(state, { card, script, scan: null });
  document.getElementById("viewer-title").textContent = card.querySelector("h2").textContent;
  const findings = card.querySelector(".findings").cloneNode(true);
  findings.querySelector("details").open = true;
  document.getElementById("viewer-findings").replaceChildren(findings);
  document.getElementById("previous").disabled = !findAdjacentCard(-1);
  document.getElementById("next").disabled = !findAdjacentCard(1);
  message.textContent = "Loading…";
  if (!viewer.open) viewer.showModal();
  canvas.focus();
  drawView();

  script.src = card.querySelector(".thumbnail").dataset.slices;
  script.onerror = () => {
    if (script === state.script) message.textContent = "The slices were not found. Keep report.html next to the records directory.";
  };
  document.head.append(script);
}

// Each scan's script calls this. The user may have opened another scan since it was requested.
async function receiveScan(content) {
  const script = document.currentScript;
  const scan = await decodeScan(content);
  if (script !== state.script) return;
  const cursor = computeLabelCentroid(scan);
  Object.assign(state, { scan, cursor, center: [...cursor] });
  message.textContent = "";
  drawView();
}

function findAdjacentCard(step) {
  const openable = cards.filter(card => !card.hidden && card.querySelector(".thumbnail"));
  return openable[openable.indexOf(state.card) + step];
}

function openAdjacentScan(step) {
  const card = findAdjacentCard(step);
  if (card) openScan(card);
}

function clampValue(value, min, max) {
  return Math.min(Math.max(value, min), max);
}

function computeView() {
  const { scan, cursor, center } = state;
  const plane = PLANES[controls.plane.value];
  const axes = [[plane.horizontal, canvas.clientWidth], [plane.vertical, canvas.clientHeight]];
  const fit = Math.min(...axes.map(([axis, size]) => size / (scan.shape[axis] * scan.spacing[axis])));
  const pixelsPerMm = fit * controls.zoom.valueAsNumber;
  const [[scaleX, left], [scaleY, top]] = axes.map(([axis, size]) => {
    const scale = pixelsPerMm * scan.spacing[axis];
    const excess = scale * scan.shape[axis] - size;
    return [scale, excess > 0 ? clampValue(size / 2 - center[axis] * scale, -excess, 0) : -excess / 2];
  });
  return { plane, index: cursor[plane.normal], pixelsPerMm, scaleX, scaleY, left, top };
}

function drawView() {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const { scan } = state;
  if (!scan) return;
  const view = computeView();
  const sliceCount = scan.shape[view.plane.normal];
  controls.slice.max = sliceCount - 1;
  controls.slice.value = view.index;
  controls.position.value = `${view.index + 1} / ${sliceCount}`;

  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  drawImage(context, scan, view);
  if (controls.overlay.checked) drawOverlay(context, scan, view);
  const annotations = scan.annotations.filter(annotation => annotation.plane === controls.plane.value);
  if (controls.lengths.checked) drawLengths(context, scan, view, annotations.filter(({ kind }) => kind === "length"));
  if (controls.angles.checked) drawAngles(context, view, annotations.filter(({ kind }) => kind === "angle"));
  drawOrientation(context, view, width, height);
}

function setCursor(axis, index) {
  state.cursor[axis] = clampValue(index, 0, state.scan.shape[axis] - 1);
}

function stepSlice(step) {
  const axis = PLANES[controls.plane.value].normal;
  setCursor(axis, state.cursor[axis] + step);
}

// Adds a listener that runs only while a scan is loaded, and redraws afterwards.
function addViewListener(target, type, listener) {
  target.addEventListener(type, event => {
    if (state.scan && listener(event) !== false) drawView();
  }, { passive: false });
}

document.querySelector("main").addEventListener("click", event => {
  if (event.target.closest(".thumbnail")) openScan(event.target.closest("article"));
});
document.getElementById("previous").addEventListener("click", () => openAdjacentScan(-1));
document.getElementById("next").addEventListener("click", () => openAdjacentScan(1));
document.getElementById("close").addEventListener("click", () => viewer.close());
viewer.addEventListener("close", () => {
  if (!viewer.open) state.card.querySelector(".thumbnail").focus();
});
new ResizeObserver(drawView).observe(canvas);

viewer.addEventListener("keydown", event => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === controls.plane) return;
  const key = event.key.toLowerCase();
  if (key === "n" || key === "p") openAdjacentScan(key === "n" ? 1 : -1);
  else if (key in TOGGLE_KEYS) TOGGLE_KEYS[key].click();
});
addViewListener(viewer, "keydown", event => {
  if (!(event.key in SLICE_KEYS) || event.target.matches("select, [type=range]")) return false;
  event.preventDefault();
  stepSlice(SLICE_KEYS[event.key]);
});
addViewListener(viewer, "input", event => {
  if (event.target === controls.slice) setCursor(PLANES[controls.plane.value].normal, controls.slice.valueAsNumber);
});
addViewListener(canvas, "wheel", event => {
  event.preventDefault();
  if (event.ctrlKey) {
    controls.zoom.value = controls.zoom.valueAsNumber * Math.exp(-clampValue(event.deltaY, -20, 20) / 100);
    return true;
  }
  state.wheelPixels += event.deltaY;
  if (Math.abs(state.wheelPixels) < WHEEL_STEP_PIXELS) return false;
  stepSlice(Math.sign(state.wheelPixels));
  state.wheelPixels = 0;
});
addViewListener(canvas, "pointerdown", event => {
  canvas.setPointerCapture(event.pointerId);
  state.drag = { x: event.offsetX, y: event.offsetY, view: computeView() };
  return false;
});
addViewListener(canvas, "pointermove", event => {
  if (!state.drag || event.buttons === 0) return false;
  const { x, y, view } = state.drag;
  state.center[view.plane.horizontal] = (canvas.clientWidth / 2 - view.left - (event.offsetX - x)) / view.scaleX;
  state.center[view.plane.vertical] = (canvas.clientHeight / 2 - view.top - (event.offsetY - y)) / view.scaleY;
});
addViewListener(canvas, "pointerup", event => {
  const { drag } = state;
  state.drag = null;
  if (!drag || Math.hypot(event.offsetX - drag.x, event.offsetY - drag.y) > MAX_CLICK_DISTANCE_PIXELS) return false;
  const { plane, left, top, scaleX, scaleY } = drag.view;
  setCursor(plane.horizontal, Math.floor((event.offsetX - left) / scaleX));
  setCursor(plane.vertical, Math.floor((event.offsetY - top) / scaleY));
});
