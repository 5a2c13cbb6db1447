// Which part of the picture is in sight: panning and zooming, by mouse, touch and keys.

const EDGE = 16; // pixels around a box that is in sight

class View {
  // `onResize` is called when the middle has been kept.
  constructor(root, onResize) {
    Object.assign(this, { root, element: byId("canvas"), x: 0, y: 0, scale: 1 });
    this.size = this.element.getBoundingClientRect();
    new ResizeObserver(() => {
      const before = this.size, now = (this.size = this.element.getBoundingClientRect());
      if (now.width === before.width && now.height === before.height) return;
      this.pan((now.width - before.width) / 2, (now.height - before.height) / 2);
      onResize();
    }).observe(byId("stage"));
    this.listen();
  }

  look(x, y, scale) {
    Object.assign(this, { x, y, scale });
    byId("scene").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  pan(dx, dy) {
    this.look(this.x + dx, this.y + dy, this.scale);
  }

  // About a point of the stage, by default its middle.
  zoom(factor, px = this.size.width / 2, py = this.size.height / 2) {
    const next = Math.min(4, Math.max(0.002, this.scale * factor)), by = next / this.scale;
    this.look(px - (px - this.x) * by, py - (py - this.y) * by, next);
  }

  // Shows all of the graph, or its top if it would get smaller than `floor`.
  fit(floor = 0) {
    const { width, height } = (this.size = this.element.getBoundingClientRect()), { w, h } = this.root;
    const scale = Math.min(Math.max(Math.min(width / w, height / h), floor), 1.25);
    this.look((width - w * scale) / 2, Math.max(0, (height - h * scale) / 2), scale);
  }

  // Brings a box into sight, at a size that can be read.
  reveal(box) {
    const { width, height } = this.size, { x, y, scale } = this;
    const [left, top] = [x + box.x * scale, y + box.y * scale];
    const isInSight = left > EDGE && top > EDGE && left + box.w * scale < width - EDGE && top + box.h * scale < height - EDGE;
    if (isInSight && scale >= 0.6) return;
    const near = Math.max(scale, 0.8), across = Math.min(box.w * near, width - 2 * EDGE);
    this.look((width - across) / 2 - box.x * near, height / 2 - (box.y + Math.min(box.h, 200) / 2) * near, near);
  }

  // Runs `change` so that the top of the box stays where it is on the screen.
  holding(box, change) {
    const [x0, y0] = [box.x + box.w / 2, box.y];
    const successor = change() ?? box;
    this.pan((x0 - successor.x - successor.w / 2) * this.scale, (y0 - successor.y) * this.scale);
  }

  listen() {
    const element = this.element, fingers = new Map();
    const placeOf = (event) => {
      const { left, top } = element.getBoundingClientRect();
      return [event.clientX - left, event.clientY - top];
    };
    // The middle of the fingers, and how far apart they are.
    const grip = () => {
      const [a, b = a] = fingers.values();
      return [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2, Math.hypot(a[0] - b[0], a[1] - b[1]) || 1];
    };
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp((-event.deltaY * (event.deltaMode ? 30 : 1)) / 400), ...placeOf(event));
    }, { passive: false });
    element.addEventListener("pointerdown", (event) => fingers.set(event.pointerId, placeOf(event)));
    element.addEventListener("pointermove", (event) => {
      const id = event.pointerId, from = fingers.get(id), to = placeOf(event);
      // Capturing only once it moves leaves clicks to the boxes.
      if (!from || (!element.hasPointerCapture(id) && Math.hypot(to[0] - from[0], to[1] - from[1]) <= 4)) return;
      if (event.isTrusted) element.setPointerCapture(id);
      const [x0, y0, span0] = grip(), [x1, y1, span1] = (fingers.set(id, to), grip());
      this.pan(x1 - x0, y1 - y0);
      this.zoom(span1 / span0, x1, y1);
    });
    for (const name of ["pointerup", "pointercancel"]) addEventListener(name, (event) => fingers.delete(event.pointerId));
  }
}
