// Shows the page that the address names, and keeps it up to date.
import { h } from './dom.js'
import group from './pages/group.js'
import nodes from './pages/nodes.js'
import overview from './pages/overview.js'
import topic from './pages/topic.js'

const PAGES = new Map(Object.entries({ topic, group, nodes }))
const main = document.querySelector('main')
const live = document.querySelector('#live')
let current

class Page {
  closed = new AbortController()
  errors = new Map()
  alert = h('p.error', { role: 'alert', hidden: '' })

  /** Asks now, and again after each `pause`. Returns a function that asks at once, as after the query has changed. */
  poll(path, query, show, pause = 2000) {
    let timer
    let asked = 0
    const wait = () => (timer = setTimeout(() => (document.hidden || live.ariaPressed === 'false' ? wait() : ask()), pause))
    const ask = async () => {
      clearTimeout(timer)
      const turn = ++asked
      const outcome = await this.get(path, query()).then((value) => ({ value }), (error) => ({ error }))
      if (turn !== asked || this.closed.signal.aborted) return
      this.report(path, outcome.error)
      if (!outcome.error) show(outcome.value)
      wait()
    }
    this.closed.signal.addEventListener('abort', () => clearTimeout(timer))
    queueMicrotask(ask)
    return ask
  }

  async get(path, query) {
    const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ''))
    const response = await fetch(`api/${path}?${parameters}`, { signal: this.closed.signal }).catch(() => {
      throw new Error('The console does not answer. What is shown may be out of date.')
    })
    if (!response.ok) throw new Error(await response.text())
    return response.json()
  }

  report(path, error) {
    if (error) this.errors.set(path, error.message.trim())
    else this.errors.delete(path)
    this.alert.hidden = !this.errors.size
    this.alert.textContent = [...new Set(this.errors.values())].join(' · ')
  }
}

function decoded(text) {
  try {
    return decodeURIComponent(text)
  } catch {
    return text
  }
}

function route(event) {
  const [, kind, encoded = ''] = location.hash.split('/')
  const name = decoded(encoded)
  current?.closed.abort()
  current = new Page()
  const title = !PAGES.has(kind) ? 'Overview' : kind === 'nodes' ? 'Nodes' : name
  const heading = h('h1', { tabindex: -1 }, PAGES.has(kind) && name && h('small', {}, kind), title)
  main.replaceChildren(heading, current.alert, ...(PAGES.get(kind) ?? overview)(current, name))
  document.title = `${title} · ordlog`
  for (const link of document.querySelectorAll('nav a')) link.ariaCurrent = link.hash === (location.hash || '#/') ? 'page' : null
  if (event) heading.focus()
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme
  document.querySelector('#theme').textContent = theme === 'dark' ? 'Light' : 'Dark'
}

const dark = matchMedia('(prefers-color-scheme: dark)')
const applyTheme = () => setTheme(localStorage.getItem('theme') ?? (dark.matches ? 'dark' : 'light'))
dark.addEventListener('change', applyTheme)
document.querySelector('#theme').addEventListener('click', () => {
  localStorage.setItem('theme', document.documentElement.dataset.theme === 'dark' ? 'light' : 'dark')
  applyTheme()
})
live.addEventListener('click', () => (live.ariaPressed = live.ariaPressed === 'false'))
addEventListener('hashchange', route)
applyTheme()
route()
