// One cell for each partition, darker with its load. It is a single tab stop, and the arrow keys move within it.
import { h } from './dom.js'

const MOST_NUMBERED = 120
const LEVELS = 10

export function heat(label, onSelect) {
  const element = h('div.heat', { role: 'listbox', tabindex: 0, 'aria-label': label, onkeydown: move, onclick: pick, onpointerover: hint })
  const cells = element.children
  let selected = 0
  let describe

  function mark(index) {
    cells[selected]?.setAttribute('aria-selected', false)
    selected = Math.max(0, Math.min(index, cells.length - 1))
    cells[selected].setAttribute('aria-selected', true)
    cells[selected].ariaLabel = describe(selected)
    element.setAttribute('aria-activedescendant', cells[selected].id)
  }

  function select(index) {
    mark(index)
    onSelect(selected)
  }

  function pick({ target }) {
    if (target !== element) select([...cells].indexOf(target))
  }

  // Cells are described only when someone asks, since there may be thousands.
  function hint({ target }) {
    if (target !== element) target.title = describe([...cells].indexOf(target))
  }

  function move(event) {
    const row = getComputedStyle(element).gridTemplateColumns.split(' ').length
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -row, ArrowDown: row, Home: -Infinity, End: Infinity }[event.key]
    if (!step || !cells.length) return
    event.preventDefault()
    select(selected + step)
  }

  /** A load is null if the partition does not answer. At first the busiest is selected. */
  function show(loads, describeCell) {
    describe = describeCell
    const isFirst = !cells.length
    if (cells.length !== loads.length) {
      const isNumbered = loads.length <= MOST_NUMBERED
      element.style.setProperty('--cell', loads.length <= 16 ? '5.5rem' : isNumbered ? '2.6rem' : loads.length <= 2000 ? '1.1rem' : '0.5rem')
      element.replaceChildren()
      loads.forEach((_, index) => element.append(h('div', { role: 'option', id: `partition-${index}` }, isNumbered && index)))
      mark(selected)
    }
    const most = loads.reduce((most, load) => Math.max(most, load), 0)
    loads.forEach((load, index) => {
      const share = most ? load / most : 0
      const level = load == null ? 'offline' : `level-${Math.ceil(LEVELS * share)}`
      if (cells[index].className !== level) cells[index].className = level
    })
    if (isFirst) select(loads.indexOf(most))
  }
  return { element, show }
}
