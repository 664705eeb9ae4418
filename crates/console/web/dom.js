// Builds elements. Strings only ever become text nodes or attribute values, so a key or a name cannot become markup.

const SVG_TAGS = new Set(['svg', 'path'])

/** `spec` is a tag and its classes, as in `p.muted`. Attributes that begin with `on` are listeners. */
export function h(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split('.')
  const element = SVG_TAGS.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag)
  if (classes.length) element.classList.add(...classes)
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value)
    else if (name.startsWith('--')) element.style.setProperty(name, value)
    else element.setAttribute(name, value)
  }
  element.append(...children.flat().filter((child) => child || child === 0))
  return element
}

/** Replaces the contents unless they are the same, so that a selection survives, and keeps the focus on its link. */
export function fill(parent, ...children) {
  const fresh = h('div', {}, ...children).childNodes
  const old = parent.childNodes
  if (fresh.length === old.length && [...fresh].every((node, index) => node.isEqualNode(old[index]))) return
  const focused = parent.contains(document.activeElement) && document.activeElement.getAttribute('href')
  parent.replaceChildren(...fresh)
  if (focused) [...parent.querySelectorAll('a')].find((link) => link.getAttribute('href') === focused)?.focus()
}

export const link = (kind, name) => h('a', { href: `#/${kind}/${encodeURIComponent(name)}` }, name)

export const badge = (text, tone) => h(tone ? `span.badge.${tone}` : 'span.badge', {}, text)

export function card(spec, title, tools, ...body) {
  return h(`section.${spec}`, { 'aria-label': title }, h('div.bar-of-tools', {}, h('h2', {}, title), tools), ...body)
}

export function tiles() {
  const element = h('dl.tiles')
  const tile = ([name, value]) => h('div', {}, h('dt', {}, name), h('dd', {}, value))
  return { element, show: (values) => fill(element, Object.entries(values).map(tile)) }
}

/** Text in which commands stand between backticks. */
export const prose = (text) => text.split('`').map((part, index) => (index % 2 ? h('code', {}, part) : part))
