// Histograms and curves.

function histogram(figures) {
  const [width, height] = [150, 40], counts = figures.histogram, top = most(counts);
  const step = width / Math.max(counts.length, 8), left = (width - step * counts.length) / 2;
  const label = (number, x, anchor) => svg("text", { x, y: height + 11, "text-anchor": anchor }, short(number));
  return svg("svg", { class: "histogram", viewBox: `0 0 ${width} ${height + 14}`, role: "img" },
    counts.map((count, index) => {
      // By the root of the count, or a spike at zero would hide all the rest.
      const bar = count && Math.max(1, height * Math.sqrt(count / top));
      return svg("rect", { x: left + index * step, y: height - bar, width: step - 0.6, height: bar },
        svg("title", {}, String(count)));
    }),
    counts.length > 1 && [label(figures.min, 0, "start"), label(figures.max, width, "end")],
    counts.length === 1 && label(figures.min, width / 2, "middle"));
}

// Okabe and Ito's colours, which colour-blind readers can tell apart.
const DISTINCT = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1f2933"];

function curveColor(index, count) {
  if (count <= DISTINCT.length) return DISTINCT[index];
  const share = index / (count - 1); // too many to tell apart, so darker means later
  return `hsl(${45 + 215 * share} 65% ${60 - 35 * share}%)`;
}

// Round numbers that span a range.
function ticks(low, high, isWhole) {
  const rough = (high - low || Math.abs(high) || 1) / 5, unit = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(unit * [1, 2, 5, 10].find((n) => unit * n >= rough), isWhole ? 1 : 0);
  const first = Math.floor(low / step), last = Math.max(Math.ceil(high / step), first + 1);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

// `curves` maps names to lists of [epoch, value]. The scale is logarithmic if that helps.
function chart(title, curves, onPick) {
  const entries = Object.entries(curves), all = entries.flatMap(([, points]) => points);
  if (!all.length) return null;
  const values = all.map(([, value]) => value), positive = values.filter((value) => value > 0);
  const isLog = least(values) >= 0 && most(positive) > 8 * least(positive);
  const scaled = (value) => (isLog ? Math.log10(value) : value), shown = (isLog ? positive : values).map(scaled);
  const epochs = all.map(([epoch]) => epoch);
  const xs = ticks(least(epochs), most(epochs), true), ys = ticks(least(shown), most(shown), isLog);
  const along = (marks, from, to) => (value) => from + ((value - marks[0]) / (marks.at(-1) - marks[0])) * (to - from);
  const x = along(xs, 46, 366), y = along(ys, 138, 8);

  const lines = entries.map(([name, points], index) => {
    const corners = points.filter(([, value]) => !isLog || value > 0)
      .map(([epoch, value]) => `${x(epoch).toFixed(1)},${y(scaled(value)).toFixed(1)}`);
    return svg("polyline", { class: "curve", points: [corners[0] ?? "", ...corners].join(" "), stroke: curveColor(index, entries.length) },
      svg("title", {}, `${name}: ${short(points.at(-1)[1])} at the end`));
  });
  const keys = entries.map(([name], index) => {
    const light = (isLit) => () => lines[index].classList.toggle("lit", isLit);
    const swatch = html("i", { style: `background: ${curveColor(index, entries.length)}` });
    return html(onPick ? "a" : "span", { onmouseenter: light(true), onmouseleave: light(false), onclick: () => onPick?.(name) }, swatch, name);
  });
  return [
    html("h3", {}, title),
    svg("svg", { class: "chart", viewBox: "0 0 378 168", role: "img", "aria-label": title },
      ys.map((mark) => [
        svg("line", { x1: 46, x2: 366, y1: y(mark), y2: y(mark) }),
        svg("text", { x: 41, y: y(mark) + 3, "text-anchor": "end" }, short(isLog ? 10 ** mark : mark)),
      ]),
      xs.map((mark) => svg("text", { x: x(mark), y: 151, "text-anchor": "middle" }, short(mark))),
      svg("text", { x: 206, y: 164, "text-anchor": "middle" }, "epoch"),
      lines),
    html("div", { class: "key" }, keys),
  ];
}
