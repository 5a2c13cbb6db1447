// The picture of the graph: boxes, frames and edges, which can be panned and zoomed.

const ROW = 14, PAIR = 2.5; // the height of a line of text; half the gap between the passes' arrows

class Canvas {
  // `actions` has select(box) and toggle(box).
  constructor(actions) {
    this.actions = actions;
    this.element = byId("canvas");
    this.view = { x: 0, y: 0, scale: 1 };
    this.listen();
  }

  draw({ root, frames, boxes, edges, passes }) {
    for (const box of boxes) this.measure(box);
    for (const frame of frames) frame.headingWidth = textWidth(this.heading(frame), "bold 11px");
    layOut(root, edges);
    this.root = root;
    fill(byId("scene"),
      frames.map((frame) => this.frame(frame)),
      edges.map((edge) => this.edge(edge, passes)),
      frames.map((frame) => this.handle(frame)),
      boxes.map((box) => (box.element = this.box(box))));
  }

  measure(box) {
    const title = textWidth(`${box.title} `, "bold 13px") + textWidth(`${box.tag} `, "11px");
    box.w = 28 + most([title, ...box.lines.map(([words]) => textWidth(words, "11px"))]);
    box.h = 28 + ROW * box.lines.length;
  }

  heading(frame) {
    return `\u2212 ${frame.title}  ${frame.count}`;
  }

  frame(box) {
    return svg("g", { class: "frame" }, svg("rect", { x: box.x, y: box.y, width: box.w, height: box.h, rx: 9 }));
  }

  // Above the edges, so that they never catch a click that is meant for it.
  handle(box) {
    const look = { class: "heading", x: box.x + 8, y: box.y + 15, role: "button", "data-path": box.path };
    return svg("g", { class: "frame" }, svg("text", { ...look, onclick: () => this.actions.toggle(box) }, this.heading(box)));
  }

  box(box) {
    const { w, h } = box, isGroup = box.children.length > 0;
    const sheet = (name, shift) => svg("rect", { class: name, x: shift, y: -shift, width: w, height: h, rx: 7, fill: box.fill });
    const badge = (name, x, sign, events) =>
      svg("g", { class: name, transform: `translate(${x} 0)`, ...events }, svg("circle", { r: 8 }), svg("text", { y: 4.5 }, sign));
    const unfold = (event) => (event.stopPropagation(), isGroup && this.actions.toggle(box));
    return svg("g", {
        class: `box${box.isResult ? " result" : ""}${box.isOrigin ? " origin" : ""}`,
        transform: `translate(${box.x} ${box.y})`,
        tabindex: 0,
        role: "button",
        "data-path": box.path,
        onclick: () => this.actions.select(box),
        ondblclick: unfold,
        onkeydown: (event) => event.key === "Enter" && this.actions.select(box),
      },
      svg("rect", { class: "halo", x: -4, y: -4, width: w + 8, height: h + 8, rx: 10 }),
      isGroup && sheet("behind", 4),
      sheet("face", 0),
      svg("text", { class: "title", x: w / 2, y: 18, fill: box.ink }, box.title,
        box.tag && svg("tspan", { class: "tag", dx: 6 }, box.tag)),
      box.lines.map(([words, color], index) => svg("text", { x: w / 2, y: 33 + ROW * index, fill: color }, words)),
      isGroup && badge("opener", w, "+", { onclick: unfold }),
      box.findings.length > 0 && badge("flag", 0, "!", {}));
  }

  edge(edge, passes) {
    const hasValue = passes !== "backward", hasGradient = passes !== "forward" && edge.carries;
    const shift = hasValue && hasGradient ? PAIR : 0, dashed = edge.tied || edge.isLoop ? " dashed" : "";
    const arrow = (name, dx, end) => {
      const { path, tips } = edge.points ? this.route(edge.points, dx) : this.detour(edge, dx);
      const head = end !== null && svg("path", { class: "head", d: "M0 0l-3.5 -7h7z", transform: tips[end] });
      return svg("g", { class: `edge ${name}${dashed}` }, svg("path", { d: path }), head);
    };
    edge.valueElement = hasValue ? arrow("value", -shift, 1) : hasGradient ? null : arrow("value empty", 0, null);
    edge.gradientElement = hasGradient ? arrow("gradient", shift, 0) : null;
    const words = [edge.tied, passes !== "forward" && !edge.carries && edge.cut].filter(Boolean).join(", ");
    if (words && edge.points) {
      const [x, y] = edge.points[1];
      (edge.valueElement ?? edge.gradientElement).append(svg("text", { x: x + 7, y: y + 13 }, words));
    }
    return [edge.valueElement, edge.gradientElement];
  }

  // A path, and the transforms that put an arrowhead at its start and at its end.
  route(points, dx) {
    const moved = points.map(([x, y]) => [x + dx, y]);
    const curves = moved.slice(1).map(([x, y], index) => {
      const [x0, y0] = moved[index], bend = 0.6 * (y - y0);
      return y > y0 ? `C${x0} ${y0 + bend} ${x} ${y - bend} ${x} ${y}` : "";
    });
    return { path: `M${moved[0]}${curves.join("")}`, tips: [`translate(${moved[0]}) rotate(180)`, `translate(${moved.at(-1)})`] };
  }

  // For an edge that runs upwards: round the side.
  detour({ source, reader }, dx) {
    const [from, to] = [source, reader].map((box) => [box.x, box.y + box.h / 2 + dx]);
    const far = Math.min(from[0], to[0], source.parent.x) - 50;
    return { path: `M${from}C${far} ${from[1]} ${far} ${to[1]} ${to}`, tips: [from, to].map((end) => `translate(${end}) rotate(-90)`) };
  }

  look(x, y, scale) {
    this.view = { x, y, scale };
    byId("scene").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  // Shows all of the graph, or its top if it would get smaller than `floor`.
  fit(floor = 0) {
    const { width, height } = this.element.getBoundingClientRect(), { w, h } = this.root;
    const scale = Math.min(Math.max(Math.min(width / w, height / h), floor), 1.25);
    this.look((width - w * scale) / 2, Math.max(0, (height - h * scale) / 2), scale);
  }

  // Brings a box into sight, at a size that can be read.
  reveal(box) {
    const { width, height } = this.element.getBoundingClientRect(), { x, y, scale } = this.view;
    const [left, top] = [x + box.x * scale, y + box.y * scale];
    const isInSight = left > 0 && top > 0 && left + box.w * scale < width && top + box.h * scale < height;
    if (isInSight && scale >= 0.6) return;
    const near = Math.max(scale, 0.8);
    this.look(width / 2 - (box.x + box.w / 2) * near, height / 2 - (box.y + Math.min(box.h, 200) / 2) * near, near);
  }

  // Runs `change` so that the top of the box stays where it is on the screen.
  holding(box, change) {
    const [x0, y0] = [box.x + box.w / 2, box.y];
    change();
    const { x, y, scale } = this.view;
    this.look(x + (x0 - box.x - box.w / 2) * scale, y + (y0 - box.y) * scale, scale);
  }

  listen() {
    const element = this.element;
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      const { left, top } = element.getBoundingClientRect(), { x, y, scale } = this.view;
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
      const next = Math.min(4, Math.max(0.002, scale * Math.exp(-pixels / 400)));
      const [px, py] = [event.clientX - left, event.clientY - top];
      this.look(px - ((px - x) * next) / scale, py - ((py - y) * next) / scale, next);
    }, { passive: false });
    let grip = null;
    element.addEventListener("pointerdown", (event) => (grip = { ...this.view, px: event.clientX, py: event.clientY }));
    element.addEventListener("pointermove", (event) => {
      if (!grip || !event.buttons) return;
      const [dx, dy] = [event.clientX - grip.px, event.clientY - grip.py];
      // Capturing only once it moves leaves clicks to the boxes.
      if (Math.hypot(dx, dy) > 4) element.setPointerCapture(event.pointerId);
      if (element.hasPointerCapture(event.pointerId)) this.look(grip.x + dx, grip.y + dy, this.view.scale);
    });
    addEventListener("pointerup", () => (grip = null));
  }
}
