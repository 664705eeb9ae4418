// A table that can be sorted and filtered, and shows a page of rows at a time, however many there are.
import { fill, h } from './dom.js'
import { count } from './format.js'

/**
 * A column has a `title` and a `value` for a row. With `show` it looks different from its value, and `kind` is the
 * class of its cells. `sort` is the title of the column to sort by at first, from the top down.
 */
export function table(label, columns, { rows: pageSize = 10, sort, empty = 'None.' } = {}) {
  let rows = []
  let page = 0
  let order = { column: columns.find((column) => column.title === sort), sign: -1 }
  const cell = (tag, column, ...children) => h(column.kind ? `${tag}.${column.kind}` : tag, {}, ...children)
  const act = (change) => () => {
    change()
    draw()
  }
  const sortBy = (column) => {
    order = { column, sign: order.column === column ? -order.sign : column.kind === 'number' ? -1 : 1 }
    page = 0
  }
  const headings = columns.map((column) =>
    cell('th', column, column.title && h('button', { type: 'button', onclick: act(() => sortBy(column)) }, column.title)),
  )
  const filter = h('input', { type: 'search', placeholder: 'Filter', 'aria-label': `Filter ${label}`, oninput: act(() => (page = 0)) })
  const body = h('tbody')
  const grid = h('div.scroll', {}, h('table', { 'aria-label': label }, h('thead', {}, h('tr', {}, headings)), body))
  const status = h('span.muted')
  const back = h('button', { type: 'button', onclick: act(() => page--) }, 'Previous')
  const forth = h('button', { type: 'button', onclick: act(() => page++) }, 'Next')
  const footer = h('div.bar-of-tools', {}, status, back, forth)
  grid.hidden = footer.hidden = filter.hidden = true

  function draw() {
    const wanted = filter.value.toLowerCase()
    const shown = rows.filter((row) => !wanted || columns.some((column) => `${column.value(row) ?? ''}`.toLowerCase().includes(wanted)))
    const rank = (row) => (order.column.rank ?? order.column.value)(row) ?? -Infinity
    if (order.column) shown.sort((one, other) => order.sign * ((rank(one) > rank(other)) - (rank(one) < rank(other))))
    const pages = Math.ceil(shown.length / pageSize)
    page = Math.max(0, Math.min(page, pages - 1))
    const visible = shown.slice(page * pageSize, (page + 1) * pageSize)
    const content = (column, row) => (column.show ? column.show(column.value(row), row) : column.value(row))
    fill(body, visible.map((row) => h('tr', {}, columns.map((column) => cell('td', column, content(column, row))))))
    headings.forEach((heading, index) => {
      heading.ariaSort = columns[index] !== order.column ? null : order.sign > 0 ? 'ascending' : 'descending'
    })
    const range = `${count(page * pageSize + 1)}–${count(page * pageSize + visible.length)} of ${count(shown.length)}`
    status.textContent = shown.length ? range : rows.length ? 'Nothing matches.' : empty
    grid.hidden = !rows.length
    footer.hidden = pages === 1
    filter.hidden = rows.length <= pageSize && !wanted
    back.hidden = forth.hidden = pages < 2
    back.disabled = page === 0
    forth.disabled = page >= pages - 1
  }

  function show(fresh) {
    rows = fresh
    draw()
  }
  return { element: h('div.stack', {}, grid, footer), filter, show }
}

export const numeric = (title, field, show = count) => ({ title, kind: 'number', value: (row) => row[field], show })
export const textual = (title, field, show) => ({ title, value: (row) => row[field], show })
