// The state of the page: what is open, chosen and searched for, and how far the passes have got.

const MOST_BOXES = 1500; // that "Unfold" shows at once
const BEAT = 700; // milliseconds for each step of playing
const ZOOM = 1.4, NUDGE = 80; // for a button or a key

class Report {
  constructor(data) {
    this.data = data;
    this.root = { id: "root", children: [], isOpen: true, findings: [] };
    data.boxes.forEach((box, id) => {
      Object.assign(box, { id, children: [], findings: [], parent: data.boxes[box.parent] ?? this.root });
      box.parent.children.push(box);
    });
    for (const finding of data.findings) for (const box of lineage(data.boxes[finding.box])) box.findings.push(finding);
    Object.assign(this, { selected: null, matches: [], at: -1, timer: null });
    this.panel = new Panel(data, (box) => this.show(box));
    this.view = new View(this.root, () => this.selected && this.view.reveal(this.selected));
    this.canvas = new Canvas({
      select: (box) => this.select(box),
      toggle: (box) => this.toggle(box),
      reveal: (box) => this.view.reveal(box),
    });
    Object.assign(byId("passes"), { value: data.passes, hidden: !data.hasLoss });
    this.listen();
    this.draw();
    this.view.fit(0.7);
    for (const path of data.focus) this.show(this.boxes.find((box) => box.path === path));
  }

  // The box on the page that is this one or holds it. For an open block, that of its result.
  shownFor(box) {
    return lineage(box).find((each) => !each.isOpen) ?? this.shownFor(box.children.at(-1));
  }

  draw() {
    this.frames = [];
    this.boxes = [];
    const visit = (box) => (box.isOpen ? (this.frames.push(box), box.children.forEach(visit)) : this.boxes.push(box));
    this.root.children.forEach(visit);
    this.boxes.sort((a, b) => a.rank - b.rank);
    this.edges = this.liftedLinks();
    const current = this.steps?.[this.at];
    // Parameters have no turn in the order of hooks, but the pass ends at them.
    const reached = new Set(this.edges.filter((edge) => edge.carries && !edge.source.isComputed).map((edge) => edge.source));
    this.steps = [
      ...this.boxes.filter((box) => box.isComputed).map((box) => ({ box, pass: "forward" })),
      ...[...reached, ...this.boxes.filter((box) => box.isVisited)].reverse().map((box) => ({ box, pass: "backward" })),
    ];
    if (current) {
      const isSame = ({ box, pass }) => pass === current.pass && (lineage(box).includes(current.box) || lineage(current.box).includes(box));
      this.at = this.steps.findIndex(isSame);
    }
    const passes = byId("passes").value, arrivals = new Map();
    for (const { source, carries, tied, isLoop } of this.edges)
      if (carries && !tied && !isLoop) arrivals.set(source, (arrivals.get(source) ?? 0) + 1);
    for (const box of this.boxes) {
      const notes = [box.note, arrivals.get(box) > 1 && `\u03a3 of ${arrivals.get(box)} gradients`];
      const color = this.data.scale.length ? box.ink : "var(--gradient)";
      box.lines = [...box.rows, ...(passes === "forward" ? [] : notes.filter(Boolean).map((note) => [note, color]))];
    }
    this.canvas.draw({ ...this, passes });
    const chosen = current && this.selected === current.box ? this.steps[this.at]?.box : this.selected;
    this.select(chosen && this.shownFor(chosen));
  }

  // One edge for all the links between two shown boxes.
  liftedLinks() {
    const edges = new Map();
    const loops = this.data.loops.map(([source, reader]) => ({ source, reader, isLoop: true, carries: this.data.boxes[reader].isVisited }));
    for (const link of [...this.data.links, ...loops]) {
      const [source, reader] = [link.source, link.reader].map((id) => this.shownFor(this.data.boxes[id]));
      const key = `${source.id} ${reader.id} ${link.isLoop}`, known = edges.get(key);
      if (known) Object.assign(known, { carries: known.carries || link.carries, cut: known.cut || link.cut, tied: link.tied && known.tied });
      else if (source !== reader) edges.set(key, { ...link, source, reader });
    }
    return [...edges.values()];
  }

  select(box) {
    this.selected = box;
    this.panel.details(box, this.edges);
    this.mark();
  }

  show(box) {
    if (!box) return;
    const closed = lineage(box.parent).filter((group) => !group.isOpen);
    for (const group of closed) group.isOpen = true;
    if (closed.length) this.draw();
    this.select(box);
    this.view.reveal(box);
  }

  toggle(box) {
    box.isOpen = !box.isOpen;
    this.view.holding(box, () => this.draw());
  }

  // After a whole level has changed: keeps the chosen box in its place, or else shows all.
  redraw() {
    if (!this.selected) return this.draw(), this.view.fit(0.4);
    this.view.holding(this.selected, () => (this.draw(), this.selected));
    if (this.selected) this.view.reveal(this.selected);
  }

  fold() {
    const depths = this.frames.map((frame) => lineage(frame).length), deepest = most(depths);
    this.frames.forEach((frame, index) => (frame.isOpen = depths[index] < deepest));
    this.redraw();
  }

  unfold() {
    let count = this.boxes.length;
    for (const box of this.boxes.filter((each) => each.children.length))
      box.isOpen = (count += box.children.length) <= MOST_BOXES;
    this.redraw();
  }

  search(text) {
    const wanted = text.trim().toLowerCase();
    const names = (box) => [box.path, ...box.names].map((name) => name.toLowerCase());
    const some = (words) => words.some((each) => each.includes(wanted));
    // The lower the better: a whole name, a part of one, a whole op, a part of one.
    const grade = (box) => [names(box).includes(wanted), some(names(box)), box.ops.includes(wanted), some(box.ops)].indexOf(true);
    const leaves = wanted ? this.data.boxes.filter((box) => !box.children.length && grade(box) >= 0) : [];
    this.matches = leaves.sort((a, b) => grade(a) - grade(b) || a.rank - b.rank);
    this.found = -1;
    byId("matches").textContent = wanted && `${leaves.length} found`;
    this.mark();
  }

  nextMatch() {
    if (!this.matches.length) return;
    this.found = (this.found + 1) % this.matches.length;
    byId("matches").textContent = `${this.found + 1} of ${this.matches.length}`;
    this.show(this.matches[this.found]);
  }

  // Goes to a step, or with -1 stops stepping.
  goTo(index) {
    this.at = Math.max(-1, Math.min(index, this.steps.length - 1));
    const step = this.steps[this.at];
    if (step && this.data.hasLoss && byId("passes").value !== "both") (byId("passes").value = "both"), this.draw();
    if (!step || this.at === this.steps.length - 1) this.pause();
    step ? this.show(step.box) : this.select(null);
  }

  play() {
    if (this.timer) return this.pause();
    this.timer = setInterval(() => this.goTo(this.at + 1), BEAT);
    byId("play").textContent = "Pause";
    this.goTo((this.at + 1) % this.steps.length);
  }

  pause() {
    clearInterval(this.timer);
    this.timer = null;
    byId("play").textContent = "Play";
  }

  // Shows the selection, the matches, and what the current pass has yet to reach.
  mark() {
    const step = this.steps[this.at], done = this.steps.slice(0, this.at + 1);
    const [computed, visited] = ["forward", "backward"].map((pass) => new Set(done.filter((each) => each.pass === pass).map((each) => each.box)));
    const matches = new Set(this.matches.map((box) => this.shownFor(box)));
    const reached = (box) => (step.pass === "forward" ? computed.has(box) || !box.isComputed : visited.has(box));
    for (const box of this.boxes) {
      box.element.classList.toggle("selected", box === this.selected);
      box.element.classList.toggle("match", matches.has(box));
      box.element.classList.toggle("pending", Boolean(step) && !reached(box));
    }
    for (const { reader, valueElement, gradientElement } of this.edges) {
      valueElement?.classList.toggle("pending", Boolean(step) && (step.pass === "backward" || !computed.has(reader)));
      gradientElement?.classList.toggle("pending", Boolean(step) && !visited.has(reader));
    }
    byId("scene").classList.toggle("backward-step", step?.pass === "backward");
    const sofar = step?.pass === "forward" ? computed : visited;
    byId("progress").textContent = step
      ? `${step.pass} ${sofar.size} of ${this.steps.filter((each) => each.pass === step.pass).length}: ${step.box.path}`
      : "";
  }

  listen() {
    const stepBy = (count) => () => (this.pause(), this.goTo(this.at + count));
    const buttons = {
      fold: () => this.fold(),
      unfold: () => this.unfold(),
      fit: () => this.view.fit(),
      "zoom-in": () => this.view.zoom(ZOOM),
      "zoom-out": () => this.view.zoom(1 / ZOOM),
      back: stepBy(-1),
      play: () => this.play(),
      step: stepBy(1),
      reset: () => this.goTo(-1),
    };
    for (const [id, action] of Object.entries(buttons)) byId(id).addEventListener("click", action);
    byId("passes").addEventListener("change", () => this.draw());
    const search = byId("search");
    search.addEventListener("input", () => this.search(search.value));
    search.addEventListener("keydown", (event) => event.key === "Enter" && this.nextMatch());
    const keys = { ArrowLeft: buttons.back, ArrowRight: buttons.step, Escape: buttons.reset, "/": () => search.focus() };
    Object.assign(keys, { "+": buttons["zoom-in"], "-": buttons["zoom-out"], 0: buttons.fit });
    const moves = { ArrowLeft: [NUDGE, 0], ArrowRight: [-NUDGE, 0], ArrowUp: [0, NUDGE], ArrowDown: [0, -NUDGE] };
    addEventListener("keydown", (event) => {
      const move = event.shiftKey && moves[event.key], action = move ? () => this.view.pan(...move) : keys[event.key];
      if (!action || event.altKey || event.metaKey || event.ctrlKey || event.target.matches("input, select, .chart")) return;
      event.preventDefault();
      action();
    });
  }
}

new Report(JSON.parse(byId("data").textContent));
