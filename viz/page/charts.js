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

// A scale for some values, which is logarithmic if that helps. There 0 gets a line of its own.
function valueAxis(values) {
  const positive = values.filter((value) => value > 0), lowest = least(values);
  const isLog = lowest >= 0 && most(positive) > 8 * least(positive);
  if (!isLog) return { marks: ticks(lowest, most(values), false), scaled: (value) => value, label: short };
  const marks = ticks(Math.log10(least(positive)), Math.log10(most(positive)), true), floor = 2 * marks[0] - marks[1];
  return {
    marks: lowest ? marks : [floor, ...marks],
    scaled: (value) => (value ? Math.log10(value) : floor),
    label: (mark) => short(mark === floor ? 0 : 10 ** mark),
  };
}

// `curves` maps names to lists of [epoch, value]. The pointer or the arrow keys choose an epoch.
function chart(title, curves, best, onPick) {
  const entries = Object.entries(curves), all = entries.flatMap(([, points]) => points);
  if (!all.length) return null;
  const epochs = [...new Set(all.map(([epoch]) => epoch))].sort((a, b) => a - b);
  const xs = ticks(epochs[0], epochs.at(-1), true), { marks, scaled, label } = valueAxis(all.map(([, value]) => value));
  const along = (ends, from, to) => (value) => from + ((value - ends[0]) / (ends.at(-1) - ends[0])) * (to - from);
  const x = along(xs, 46, 366), y = along(marks, 138, 16), color = (index) => curveColor(index, entries.length);
  const upright = (name, epoch) => svg("line", { class: name, x1: x(epoch), x2: x(epoch), y1: 12, y2: 138 });

  const lines = entries.map(([name, points], index) => {
    const corners = points.map(([epoch, value]) => `${x(epoch).toFixed(1)},${y(scaled(value)).toFixed(1)}`);
    return svg("polyline", { class: "curve", "data-name": name, points: [corners[0], ...corners].join(" "), stroke: color(index) });
  });
  const cursor = svg("g", {}), key = html("div", { class: "key" }), heading = html("output", {});
  const figures = entries.map(() => html("output", {}));
  let at;
  // `height` is that of the pointer, if there is one.
  const read = (index, height) => {
    const epoch = epochs[(at = Math.max(0, Math.min(index, epochs.length - 1)))];
    const values = entries.map(([, points]) => points.find(([each]) => each === epoch)?.[1]);
    fill(heading, `epoch ${epoch}${epoch === best ? " (best)" : ""}`);
    values.forEach((value, place) => fill(figures[place], value !== undefined && ` ${short(value)}`));
    const dots = values.flatMap((value, place) => (value === undefined ? [] : { value, cy: y(scaled(value)), fill: color(place) }));
    const [near] = dots.toSorted((a, b) => Math.abs(a.cy - height) - Math.abs(b.cy - height)), side = x(epoch) > 260 ? -1 : 1;
    fill(cursor, height !== undefined && [
      upright("cursor", epoch),
      dots.map(({ cy, fill }) => svg("circle", { cx: x(epoch), cy, r: 2.6, fill })),
      svg("text", { class: "tip", x: x(epoch) + 6 * side, y: near.cy - 6, "text-anchor": side > 0 ? "start" : "end" }, `epoch ${epoch}: ${short(near.value)}`),
    ]);
  };
  const rest = () => read(epochs.includes(best) ? epochs.indexOf(best) : epochs.length);
  const point = (event) => {
    const { left, top, width } = event.currentTarget.getBoundingClientRect();
    const gaps = epochs.map((epoch) => Math.abs(x(epoch) - ((event.clientX - left) * 378) / width));
    read(gaps.indexOf(least(gaps)), ((event.clientY - top) * 378) / width);
  };
  const events = {
    onpointermove: point,
    onpointerdown: point,
    onmouseleave: rest,
    onkeydown: ({ key }) => /^Arrow(Left|Right)$/.test(key) && read(at + (key === "ArrowLeft" ? -1 : 1), 0),
  };
  fill(key, heading, entries.map(([name], index) => {
    const light = (isLit) => () => lines[index].classList.toggle("lit", isLit);
    const swatch = html("i", { style: `background: ${color(index)}` });
    return html("span", { onmouseenter: light(true), onmouseleave: light(false) }, swatch, onPick ? link(name, () => onPick(name)) : name, figures[index]);
  }));
  rest();
  return [
    html("h3", {}, title),
    svg("svg", { class: "chart", viewBox: "0 0 378 168", role: "img", "aria-label": title, tabindex: 0, ...events },
      marks.map((mark) => [
        svg("line", { x1: 46, x2: 366, y1: y(mark), y2: y(mark) }),
        svg("text", { x: 41, y: y(mark) + 3, "text-anchor": "end" }, label(mark)),
      ]),
      xs.map((mark) => svg("text", { x: x(mark), y: 151, "text-anchor": "middle" }, short(mark))),
      svg("text", { x: 206, y: 164, "text-anchor": "middle" }, "epoch"),
      epochs.includes(best) && [upright("best", best), svg("text", { x: Math.min(x(best), 340), y: 9, "text-anchor": "middle" }, `best: epoch ${best}`)],
      lines, cursor),
    key,
  ];
}
