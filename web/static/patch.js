// Makes an element like a fresh one, and leaves alone what is the same. So a refresh keeps the focus, the
// selection, the scroll and whatever is being typed.

export function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // Plotly owns a chart's classes and children.
  if (old.dataset.figure && fresh.dataset.figure) {
    old.dataset.figure = fresh.dataset.figure;
    return;
  }
  // What went wrong with a download stays until the next one.
  if (old.matches("[data-download-fault]")) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

// An element with an id is only ever matched with itself, so the link under the focus stays its job's.
function patchChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const byId = new Map([...old.children].map((child) => [child.id, child]));
  let next = old.firstChild;
  const drop = () => {
    const gone = next;
    next = next.nextSibling;
    byId.delete(gone.id);
    gone.remove();
  };
  for (const child of [...fresh.childNodes]) {
    while (next?.id && !wanted.has(next.id)) drop();
    const match = child.id ? byId.get(child.id) : next?.id ? null : next;
    if (match?.nodeName === child.nodeName) {
      while (next !== match) drop();
      next = match.nextSibling;
      byId.delete(match.id);
      patch(match, child);
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next) drop();
}
