// Keeps a page up to date. The server renders everything. This script fetches the same address again, and changes only
// the nodes that differ, so that the reader keeps their scroll position, selection, focus and typing.

/** How long to wait before trying again, when the page has not said. */
const RETRY_MILLIS = 2000;
/** How long one fetch may take. The console gives up on the hub sooner than this. */
const FETCH_TIMEOUT_MILLIS = 60000;
/** A page that is slow to make waits this many times as long before it asks again. */
const REST_FACTOR = 3;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const notice = /** @type {HTMLElement} */ (document.getElementById("notice"));
let updatedAt = new Date();

/**
 * Whether some of the reader's selected text is in this node.
 * @param {Node} node
 * @returns {boolean}
 */
function isSelected(node) {
  const selection = document.getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(node, true);
}

/**
 * Whether this is a row that the reader has ticked. It stays even if its message has left the page.
 * @param {Node} node
 * @returns {boolean}
 */
function isTicked(node) {
  return node instanceof Element && node.matches("tr:has(input:checked)");
}

/**
 * Whether this is a row that has the keyboard's focus. It stays for as long as that lasts.
 * @param {Node} node
 * @returns {boolean}
 */
function isFocusedRow(node) {
  return node instanceof Element && node.matches("tr:has(:focus-visible)");
}

/**
 * Whether an update would make the link that has the keyboard's focus lead somewhere else.
 * @param {Node} old
 * @param {Node} fresh
 * @returns {boolean}
 */
function wouldRedirectFocus(old, fresh) {
  const isFocusedLink = old instanceof Element && old.matches("a:focus-visible:not([data-continue])");
  return isFocusedLink && fresh instanceof Element && old.getAttribute("href") !== fresh.getAttribute("href");
}

/**
 * What makes a node the same one after an update. Nodes with equal keys are paired in order.
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
  if (!(node instanceof Element)) {
    return node.nodeName;
  }
  return `${node.nodeName} ${node.id} ${node.getAttribute("data-key") ?? ""} ${node.getAttribute("name") ?? ""}`;
}

/**
 * Copies the attributes, except the one that says whether the reader has opened a `details`.
 * @param {Element} old
 * @param {Element} fresh
 */
function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) {
      continue;
    }
    if (value === null) {
      old.removeAttribute(name);
    } else {
      old.setAttribute(name, value);
    }
  }
}

/**
 * Makes an old node like a fresh one that has the same key. What is marked `data-keep` never changes.
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  const isKept = old instanceof Element && old.hasAttribute("data-keep");
  if (isKept || old.isEqualNode(fresh) || wouldRedirectFocus(old, fresh)) {
    return;
  }
  if (old instanceof Element && fresh instanceof Element) {
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
  } else if (!isSelected(old)) {
    old.nodeValue = fresh.nodeValue;
  }
}

/**
 * Pairs each fresh child with an old one, and then removes, patches and inserts.
 * @param {Element} old
 * @param {Element} fresh
 */
function patchChildren(old, fresh) {
  const unpaired = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((child) => ({ child, partner: unpaired.get(keyOf(child))?.shift() }));
  for (const gone of [...unpaired.values()].flat()) {
    if (!isSelected(gone) && !isTicked(gone) && !isFocusedRow(gone)) {
      gone.remove();
    }
  }
  const partners = new Set(pairs.map((pair) => pair.partner));
  let next = old.firstChild;
  for (const { child, partner } of pairs) {
    // A node that stays only because it is selected, ticked or focused is stepped over.
    while (next !== null && !partners.has(next)) {
      next = next.nextSibling;
    }
    if (partner === undefined) {
      old.insertBefore(child, next);
      continue;
    }
    patch(partner, child);
    if (partner === next) {
      next = next.nextSibling;
    } else if (!isSelected(partner) && !partner.contains(document.activeElement)) {
      // Moving a node would cost it its selection and its focus.
      old.insertBefore(partner, next);
    }
  }
}

/**
 * Says why the page is out of date, above what was last seen.
 * @param {string} cause
 */
function showNotice(cause) {
  const text = `${cause} This page is from ${updatedAt.toISOString().slice(11, 19)} UTC, and keeps trying.`;
  // A screen reader would read out the same text again.
  if (notice.textContent !== text) {
    notice.textContent = text;
  }
  notice.hidden = false;
}

/** Fetches the page again, and shows it or says why not. */
async function update() {
  // The server leaves out what is marked `data-keep`, if it is told that the page has that already.
  const headers = new Headers();
  if (main.querySelector("[data-keep]") !== null) {
    headers.set("Waystation-Update", "1");
  }
  // A search that has found nothing yet goes on by itself.
  const onward = main.querySelector("a[data-continue]");
  if (onward instanceof HTMLAnchorElement) {
    history.replaceState(null, "", onward.href);
  }
  const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(FETCH_TIMEOUT_MILLIS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // Someone else may have the port while the console restarts. Under this page's policy, only a `meta` can act by itself.
  const fresh = page.querySelector("main:not(:has(meta))");
  // Any failure may pass, so none replaces a page that has worked.
  if (fresh === null || (!response.ok && main.dataset.status === "200")) {
    const heading = page.querySelector("h1")?.textContent ?? `The console answered ${response.status}`;
    showNotice(`${heading}. ${page.getElementById("cause")?.textContent ?? ""}`);
    return;
  }
  // A page that was waiting for the hub may be sent on to the exact address of its view.
  if (response.redirected) {
    history.replaceState(null, "", response.url + location.hash);
  }
  patch(main, fresh);
  document.title = page.title;
  updatedAt = new Date();
  notice.hidden = true;
}

/** Updates the page for as long as it asks for that. A tab that nobody sees asks the hub nothing. */
async function keepUpdating() {
  let tookMillis = 0;
  while (main.dataset.refresh !== undefined) {
    const pause = Math.max(Number(main.dataset.refresh) || RETRY_MILLIS, notice.hidden ? tookMillis * REST_FACTOR : 0);
    const isSearchingOn = notice.hidden && main.querySelector("a[data-continue]") !== null;
    await new Promise((resolve) => setTimeout(resolve, isSearchingOn ? 0 : pause));
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    const started = performance.now();
    try {
      await update();
    } catch {
      showNotice("The console does not answer. If it has started again on another port, open its new address.");
    }
    tookMillis = performance.now() - started;
  }
}

/**
 * Moves to the page's first search field on `/`, unless the reader is typing.
 * @param {KeyboardEvent} event
 */
function focusSearch(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  const field = main.querySelector("[role=search] input:not([type=hidden])");
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !isTyping && field instanceof HTMLElement) {
    event.preventDefault();
    field.focus();
  }
}

/**
 * Ignores the second click of a double click, which may land on the next page and confirm what nobody has read.
 * @param {MouseEvent} event
 */
function ignoreDoubleClick(event) {
  if (event.detail > 1 && event.target instanceof Element && event.target.closest("button, .actions a") !== null) {
    event.preventDefault();
  }
}

document.addEventListener("click", ignoreDoubleClick);
document.addEventListener("keydown", focusSearch);
await keepUpdating();
