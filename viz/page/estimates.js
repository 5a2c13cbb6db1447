// A fit or a posterior: its table, its figures and its correlations.

function estimates({ title, summary, converged, notes, header, rows, boxes, more, figures, correlation }, onPick) {
  const named = (name, path) => html("th", {}, path ? link(name, () => onPick(path)) : name);
  return [
    html("h2", {}, title),
    html("p", { class: converged ? "" : "finding" }, summary),
    notes.map((note) => html("p", { class: "note" }, note)),
    html("div", { class: "wide" }, html("table", { class: "estimates" },
      html("tr", {}, header.map((word) => html("th", {}, word))),
      rows.map(([name, ...cells], index) => html("tr", {}, named(name, boxes[index]), cells.map((cell) => html("td", {}, cell)))))),
    more > 0 && html("p", { class: "soft" }, `and ${more.toLocaleString("en")} more`),
    figures.map(([words, src]) => [html("h3", {}, words), html("img", { src, alt: words })]),
    correlation && correlations(correlation),
  ];
}

// The lower triangle: orange where two estimates rise together, and blue where one falls.
function correlations({ names, values, isPart }) {
  const cell = (value) =>
    html("td", { style: `background: rgb(${value > 0 ? "213 94 0" : "0 114 178"} / ${0.55 * Math.abs(value)})` }, value.toFixed(2));
  return [
    html("h3", {}, isPart ? "The strongest correlations" : "Correlations"),
    html("div", { class: "wide" }, html("table", { class: "correlations" },
      html("tr", {}, html("th", {}), names.slice(0, -1).map((name) => html("th", {}, name))),
      names.slice(1).map((name, row) => html("tr", {}, html("th", {}, name), values[row + 1].slice(0, row + 1).map(cell))))),
  ];
}
