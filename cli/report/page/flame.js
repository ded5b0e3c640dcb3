// Who holds the memory: a flame graph, with the outermost frame at the top, and a table.

const FRAME_PITCH = 23;

// A frame comes after its caller, and the heaviest first.
function treeOf(frames) {
  const nodes = new Map();
  for (const [site, caller, bytes, blocks, own] of frames) {
    const parent = site ? nodes.get(caller) : undefined;
    const node = { site, bytes, blocks, own, parent, children: [] };
    parent?.children.push(node);
    nodes.set(site, node);
  }
  return nodes.get(0);
}

function flameGraph(root, focus, names, width, zoom) {
  const boxes = [];
  let rows = 0;
  const box = (node, row, left, span, kind = "") => {
    const name = node.parent ? names.frame(node.site) : "all";
    const plain = !node.parent || names.isNative(node.site) ? "var(--native)" : "var(--python)";
    const paint = node.parent && node.own ? names.colour(node.site) : plain;
    const hidden = node.bytes - node.own - sum(node.children.map((child) => child.bytes));
    const lines = () => [
      named(name),
      `${size(node.bytes)} in ${count(node.blocks, "block")}, ${share(node.bytes, root.bytes)} of all`,
      node.own > 0 && node.own < node.bytes && `${size(node.own)} allocated ${node.parent ? "here" : "by unknown callers"}`,
      hidden > 0 && `${size(hidden)} in frames too small to show`,
    ];
    const style = `top: ${row * FRAME_PITCH}px; left: ${left}px; width: ${span}px; background: ${paint}`;
    const label = span > 24 && `${name} · ${size(node.bytes)}`;
    boxes.push(html("button", { class: `frame ${kind}`, style, click: () => zoom(node), ...tipped(lines) }, label));
    rows = Math.max(rows, row + 1);
  };

  const above = [];
  for (let node = focus.parent; node; node = node.parent) above.unshift(node);
  above.forEach((node, row) => box(node, row, 0, width, "above"));

  const pending = [[focus, above.length, 0]];
  for (const [node, row, left] of pending) {
    const span = (it) => (width * it.bytes) / focus.bytes;
    let next = left;
    box(node, row, left, span(node));
    for (const child of node.children.filter((it) => span(it) >= 1)) {
      pending.push([child, row + 1, next]);
      next += span(child);
    }
  }
  return html("div", { class: "flame", style: `height: ${rows * FRAME_PITCH}px` }, boxes);
}

function holdersTable(held, names) {
  const rows = held.holders.map(({ site, bytes, blocks, largest, oldest, newest }) => [
    [swatch(names.colour(site)), named(names.holder(site))],
    html("span", { "data-bytes": bytes, title: count(bytes, "byte") }, size(bytes)),
    share(bytes, held.bytes),
    number(blocks),
    size(largest),
    [...new Set([duration(oldest), duration(newest)])].join(" to "),
  ]);
  const rest = held.bytes - sum(held.holders.map(({ bytes }) => bytes));
  if (held.count > rows.length)
    rows.push([`and ${number(held.count - rows.length)} more`, size(rest), share(rest, held.bytes), "", "", ""]);
  return table(["allocated by", "live", "share", "blocks", "largest", "allocated at"], rows);
}

function drawHolders(id, title, held, names) {
  const { width, show } = card(id, title);
  const root = treeOf(held.frames);
  if (!root.bytes) return show([], html("p", { class: "faint" }, "Nothing was live."));

  const isFlat = root.children.every((child) => !child.children.length);
  const draw = (focus) =>
    show(
      [focus !== root && button("Reset zoom", () => draw(root))],
      flameGraph(root, focus, names, width, draw),
      holdersTable(held, names),
      hint(`Width is bytes, and a frame lies under its caller. Click one to zoom.${isFlat ? " This trace has one frame for each call." : ""}`),
    );
  return draw(root);
}
