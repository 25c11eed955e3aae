// Building and updating elements. A string only ever becomes a text node or an attribute's value.

const SVG_TAGS = new Set(["svg", "rect", "line", "polygon", "polyline", "text", "title"]);

// `element("td.number.muted", {title: "..."}, "text", child, [more])`; the attributes are optional.
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

// Changes only what differs, so that a selection, a scroll position or a tooltip survives.
export function show(id, ...children) {
  patchChildren(document.getElementById(id), present(children));
}

function present(children) {
  return children.flat(Infinity).filter(Boolean);
}

function patchChildren(parent, wanted) {
  const shown = [...parent.childNodes];
  wanted.forEach((node, at) => (shown[at] ? patch(shown[at], node) : parent.append(node)));
  for (const node of shown.slice(wanted.length)) node.remove();
}

function patch(shown, wanted) {
  if (typeof wanted === "string") wanted = document.createTextNode(wanted);
  if (shown.isEqualNode(wanted)) return;
  if (shown.nodeName !== wanted.nodeName || !shown.attributes) return shown.replaceWith(wanted);
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  patchChildren(shown, [...wanted.childNodes]);
}
