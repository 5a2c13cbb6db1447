// What stands beside the picture: the chosen box, the findings and the run.

const STATISTICS = ["norm", "mean", "std", "min", "max", "zeros", "nans", "infinities"];
const COUNTS = new Set(["zeros", "nans", "infinities"]);
const PARAMETER_GRADIENTS = "Size of the parameters' gradients"; // a box's colour is that of its value's

const cited = (lines) => lines.map(([place, line]) => [html("p", { class: "soft" }, place), html("pre", {}, line)]);

class Panel {
  // `show(box)` unfolds to a box and selects it.
  constructor(data, show) {
    Object.assign(this, { data, show });
    const { losses, metrics, norms } = data.charts;
    const toLayer = (path) => show(data.boxes.findLast((box) => box.path === path));
    const best = data.bestEpoch;
    const charts = [chart("Loss", losses, best), chart("Metrics", metrics, best), chart(PARAMETER_GRADIENTS, norms, best, toLayer)];
    if (data.estimates) fill(byId("estimates"), estimates(data.estimates, toLayer));
    fill(byId("training"), charts.some(Boolean) && html("h2", {}, "Training"), charts);
    if (data.evaluated) {
      const none = html("p", { class: "soft" }, `None: ${data.hasLoss ? "both passes look" : "the forward pass looks"} healthy on this data.`);
      fill(byId("findings"), html("h2", {}, "Findings"), data.findings.length ? data.findings.map((each) => this.finding(each)) : none);
    }
    const ticks = data.scale.map(([label, background, color]) =>
      html("span", { class: "tick", style: `background: ${background}; color: ${color}` }, label));
    fill(byId("legend"),
      html("div", {}, "\u2193 value \u2003", data.hasLoss && html("span", { class: "gradient" }, "\u2191 gradient")),
      ticks.length > 0 && html("div", {}, "gradient norm of each value ", ticks),
      data.isRandom && html("div", {}, "No data was given, so all figures are for random inputs."));
  }

  link(box) {
    return link(box.path, () => this.show(box));
  }

  // Without the lines that are `shown` beside it.
  finding(finding, shown = []) {
    return html("div", { class: "finding" },
      html("p", {}, this.link(this.data.boxes[finding.box]), html("span", { class: "soft" }, ` ${finding.kind}, ${finding.pass} pass`)),
      html("p", {}, finding.message),
      cited(finding.source.filter(([place]) => !shown.some(([other]) => other === place))),
      html("p", { class: "soft" }, finding.remedy));
  }

  details(box, edges) {
    if (box) byId("details").parentElement.scrollTop = 0;
    if (!box) {
      const hint = "Click a box for its details, and + to unfold it. Drag to pan, and scroll or pinch to zoom.";
      return fill(byId("details"), html("p", { class: "soft" }, hint));
    }
    const listed = (title, boxes) => boxes.length > 0 &&
      html("p", {}, html("span", { class: "soft" }, title), boxes.map((each, index) => [index ? ", " : " ", this.link(each)]));
    const leaving = edges.filter((edge) => edge.source === box && !edge.isLoop);
    const isInside = ([path]) => path === box.path || (box.children.length > 0 && path.startsWith(`${box.path}.`));
    const count = box.parameters && `${box.parameters.toLocaleString("en")} parameter${box.parameters > 1 ? "s" : ""}`;
    return fill(byId("details"),
      html("h2", {}, box.path),
      cited(box.source),
      html("p", {}, [...new Set([box.tag, ...box.rows.map(([words]) => words), count, box.note])].filter(Boolean).join(" \u00b7 ")),
      listed("reads", edges.filter((edge) => edge.reader === box && !edge.isLoop).map((edge) => edge.source)),
      listed("is read by", leaving.map((edge) => edge.reader)),
      listed("gets its gradient from", leaving.filter((edge) => edge.carries).map((edge) => edge.reader)),
      box.findings.map((each) => this.finding(each, box.source)),
      box.arrays.map((array) => this.statistics(array)),
      chart(PARAMETER_GRADIENTS, Object.fromEntries(Object.entries(this.data.charts.norms).filter(isInside)), this.data.bestEpoch));
  }

  statistics({ name, value, gradient }) {
    const columns = [["value", value], ["gradient", gradient]];
    const row = (title, cell) => html("tr", {}, html("th", {}, title),
      columns.map(([kind, figures]) => html("td", { "data-of": `${kind} ${title}`.trim(), class: title ? "" : kind }, figures && cell(figures))));
    const shown = STATISTICS.filter((key) => !COUNTS.has(key) || value[key] || gradient?.[key]);
    return [
      html("h3", {}, name, html("span", { class: "soft" }, ` ${value.shape.join("\u00d7")}`)),
      html("table", { "data-path": name },
        html("tr", {}, html("th", {}), columns.map(([kind, figures]) => html("th", { class: kind }, figures && kind))),
        row("", histogram),
        shown.map((key) => row(key, (figures) => (COUNTS.has(key) ? figures[key].toLocaleString("en") : short(figures[key]))))),
    ];
  }
}
