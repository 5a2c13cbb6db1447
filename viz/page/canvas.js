// The picture of the graph: boxes, frames and edges.

const ROW = 14, PAIR = 2.5; // the height of a line of text; half the gap between the passes' arrows

class Canvas {
  // `actions` has select(box), toggle(box) and reveal(box).
  constructor(actions) {
    this.actions = actions;
  }

  // What makes an element a button, for the pointer and the keyboard alike.
  control(box, action) {
    const onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      event.stopPropagation();
      action();
      box.element.focus({ preventScroll: true }); // which may have been drawn anew
    };
    const onfocus = (event) => event.target.matches(":focus-visible") && this.actions.reveal(box);
    return { tabindex: 0, role: "button", "data-path": box.path, onclick: action, onkeydown, onfocus };
  }

  draw({ root, frames, boxes, edges, passes }) {
    for (const box of boxes) this.measure(box);
    for (const frame of frames) frame.headingWidth = textWidth(this.heading(frame), "bold 11px");
    layOut(root, edges);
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
    const look = { class: "heading", x: box.x + 8, y: box.y + 15, "aria-expanded": true };
    box.element = svg("text", { ...look, ...this.control(box, () => this.actions.toggle(box)) }, this.heading(box));
    return svg("g", { class: "frame" }, box.element);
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
        ...this.control(box, () => this.actions.select(box)),
        ondblclick: unfold,
      },
      svg("rect", { class: "halo", x: -4, y: -4, width: w + 8, height: h + 8, rx: 10 }),
      isGroup && sheet("behind", 4),
      sheet("face", 0),
      svg("text", { class: "title", x: w / 2, y: 18, fill: box.ink }, box.title,
        box.tag && svg("tspan", { class: "tag", dx: 6 }, box.tag)),
      box.lines.map(([words, color], index) => svg("text", { x: w / 2, y: 33 + ROW * index, fill: color }, words)),
      isGroup && badge("opener", w, "+", { ...this.control(box, () => this.actions.toggle(box)), "aria-label": `Unfold ${box.path}`, onclick: unfold }),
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
}
