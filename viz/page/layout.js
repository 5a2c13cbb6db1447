// A layered layout for nested boxes, so that the page can fold and unfold without Graphviz.
//
// Each open group is laid out by itself and is then one item of its parent. An edge is cut into
// one segment for each group that it passes through, and crosses a frame at a port.

const GAP_X = 26, GAP_Y = 34, LANE = 4, MARGIN = 14, HEADING = 26;

// Gives each shown box an x and a y, and each edge its points. Closed boxes have their w and h.
function layOut(root, edges) {
  layOutOnce(root, edges);
  // Ports start in the order of their edges, and a group cannot see where those come from.
  layOutOnce(root, [...edges].sort((a, b) => middle(a.source) - middle(b.source)));
}

const middle = (box) => box.x + box.w / 2;

function layOutOnce(root, edges) {
  const plans = new Map();
  const planOf = (group) => {
    if (!plans.has(group)) plans.set(group, { segments: new Map(), entries: new Map(), exits: new Map() });
    return plans.get(group);
  };
  for (const edge of edges) edge.segments = edge.isLoop ? null : cutAtFrames(edge, planOf);
  arrange(root, planOf);
  place(root, 0, 0);
  for (const edge of edges) edge.points = edge.segments && joined(edge);
}

const lineage = (box) => (box.parent ? [...lineage(box.parent), box] : [box]);

// Null for an edge that runs against the order of the boxes.
function cutAtFrames({ source, reader }, planOf) {
  const up = lineage(source), down = lineage(reader);
  const fork = up.findIndex((box, level) => box !== down[level]);
  if (up[fork].rank > down[fork].rank) return null;
  const port = (group, side) => {
    const ports = planOf(group)[side];
    if (!ports.has(source)) ports.set(source, { w: LANE, h: 0, id: side });
    return ports.get(source);
  };
  const segment = (group, from, to) => {
    const key = `${source.id} ${from.id} ${to.id}`, known = planOf(group).segments;
    const fromPort = from.isOpen && port(from, "exits"), toPort = to.isOpen && port(to, "entries");
    if (!known.has(key)) known.set(key, { group, from, to, fromPort, toPort });
    return known.get(key);
  };
  return [
    ...up.slice(fork + 1).reverse().map((box) => segment(box.parent, box, port(box.parent, "exits"))),
    segment(up[fork - 1], up[fork], down[fork]),
    ...down.slice(fork + 1).map((box) => segment(box.parent, port(box.parent, "entries"), box)),
  ];
}

// Sets the group's size, and the centre `cx` and the `top` of each item inside it.
function arrange(group, planOf) {
  for (const child of group.children) if (child.isOpen) arrange(child, planOf);
  const plan = planOf(group), segments = [...plan.segments.values()];
  const layers = layered(group.children, plan, segments);
  for (const segment of segments) thread(segment, layers);
  untangle(layers);
  align(layers);

  const items = layers.flat();
  const left = least(items.map((item) => item.cx - item.w / 2));
  const width = most(items.map((item) => item.cx + item.w / 2)) - left;
  group.w = Math.max(width, group.headingWidth ?? 0) + 2 * MARGIN;
  for (const item of items) item.cx += (group.w - width) / 2 - left;
  let y = 0;
  layers.forEach((layer, index) => {
    const height = most([0, ...layer.map((item) => item.h)]);
    for (const item of layer) item.band = [y, y + height], (item.top = y + (height - item.h) / 2);
    const isOuter = index === 0 || index === layers.length - 2;
    group.h = y + height;
    y += height + (isOuter ? (index ? MARGIN : HEADING) : GAP_Y);
  });
}

// The first layer has the ports for entering, and the last those for leaving.
function layered(boxes, plan, segments) {
  const entries = [...plan.entries.values()], exits = [...plan.exits.values()];
  for (const item of [...entries, ...boxes, ...exits]) Object.assign(item, { layer: 0, ins: [], outs: [] });
  const before = new Map(boxes.map((box) => [box, []])), after = new Map(boxes.map((box) => [box, []]));
  for (const { from, to } of segments) before.get(to)?.push(from), after.get(from)?.push(to);
  for (const box of boxes) box.layer = 1 + most([0, ...before.get(box).map((item) => item.layer)]);
  const last = 1 + most(boxes.map((box) => box.layer));
  for (const port of exits) port.layer = last;
  for (const box of [...boxes].reverse()) {
    // What has more readers than sources, such as an input, moves down beside its first reader.
    if (after.get(box).length > before.get(box).length)
      box.layer = least(after.get(box).map((item) => item.layer)) - 1;
  }
  const layers = Array.from({ length: last + 1 }, () => []);
  for (const item of [...entries, ...boxes, ...exits]) layers[item.layer].push(item);
  return layers;
}

// Gives a segment a lane in each layer that it skips, and ties each item to the next.
function thread(segment, layers) {
  const { from, to, fromPort, toPort } = segment;
  segment.lanes = layers.slice(from.layer + 1, to.layer).map((layer) => {
    layer.push({ w: LANE, h: 0, ins: [], outs: [] });
    return layer.at(-1);
  });
  const chain = [from, ...segment.lanes, to];
  chain.slice(1).forEach((lower, index) => {
    const upper = chain[index];
    const start = upper === from && fromPort ? fromPort.cx - from.w / 2 : 0;
    const end = lower === to && toPort ? toPort.cx - to.w / 2 : 0;
    // The main line stays straight, and long edges give way to it but are straight themselves.
    const weight = upper.h && lower.h ? 4 : upper.h || lower.h ? 0.5 : 2;
    lower.ins.push({ item: upper, shift: start - end, weight });
    upper.outs.push({ item: lower, shift: end - start, weight });
  });
}

function untangle(layers) {
  const number = (layer) => layer.forEach((item, index) => (item.cx = (index + 0.5) / layer.length));
  layers.forEach(number);
  for (const side of ["ins", "outs", "ins", "outs", "ins"]) {
    for (const layer of side === "ins" ? layers : [...layers].reverse()) {
      for (const item of layer) {
        const places = item[side].map((tie) => tie.item.cx + 1e-5 * tie.shift);
        item.wish = places.length ? places.reduce((a, b) => a + b) / places.length : item.cx;
      }
      number(layer.sort((a, b) => a.wish - b.wish));
    }
  }
}

function align(layers) {
  for (const layer of layers) spread(layer, () => []);
  for (let round = 0; round < 40; round++) {
    const ties = (item) => (round ? [...item.ins, ...item.outs] : item.ins);
    for (const layer of round % 2 ? [...layers].reverse() : layers) spread(layer, ties);
  }
}

// As near to their ties as the items can be without overlapping: isotonic regression.
function spread(layer, tiesOf) {
  const pools = [];
  let offset = 0;
  layer.forEach((item, index) => {
    if (index) offset += (layer[index - 1].w + item.w) / 2 + (item.h && layer[index - 1].h ? GAP_X : GAP_X / 2);
    item.offset = offset;
    const pool = { items: [item], weight: 1e-3, sum: 1e-3 * (item.cx - offset) };
    for (const tie of tiesOf(item)) {
      pool.weight += tie.weight;
      pool.sum += tie.weight * (tie.item.cx + tie.shift - offset);
    }
    while (pools.length && pools.at(-1).sum / pools.at(-1).weight > pool.sum / pool.weight) {
      const earlier = pools.pop();
      pool.items = earlier.items.concat(pool.items);
      pool.weight += earlier.weight;
      pool.sum += earlier.sum;
    }
    pools.push(pool);
  });
  for (const { items, sum, weight } of pools) for (const item of items) item.cx = sum / weight + item.offset;
}

function place(box, x, y) {
  Object.assign(box, { x, y });
  if (box.isOpen) for (const child of box.children) place(child, x + child.cx - child.w / 2, y + child.top);
}

// The points of an edge from top to bottom. It bends only between layers.
function joined({ source, reader, segments }) {
  const points = segments.flatMap(({ group, from, to, fromPort, toPort, lanes }) => {
    const start = fromPort ? from.cx - from.w / 2 + fromPort.cx : from.cx;
    const end = toPort ? to.cx - to.w / 2 + toPort.cx : to.cx;
    return [
      [start, from.top + from.h],
      [start, from.band[1]],
      ...lanes.flatMap((lane) => lane.band.map((y) => [lane.cx, y])),
      [end, to.band[0]],
      [end, to.top],
    ].map(([x, y]) => [group.x + x, group.y + y]);
  });
  // Edges meet a box on the side that they come from.
  const lean = (box, ends, towards) => {
    const room = box.w / 2 - 14, wish = 0.4 * (towards[0] - ends[0][0]);
    for (const point of ends) point[0] += Math.max(-room, Math.min(room, wish));
  };
  const next = [...points[2]], previous = [...points.at(-3)];
  lean(source, points.slice(0, 2), next);
  lean(reader, points.slice(-2), previous);
  return points;
}
