// A value over time, with marks at the moments when something happened.
import { fill, h } from './dom.js'
import { clock, compact } from './format.js'

export function chart(label) {
  const element = h('div')

  function show(points, marks = []) {
    if (points.length < 2) return fill(element, h('p.muted', {}, 'Collecting: the chart starts in a few seconds.'))
    const [from, to] = [points[0][0], points.at(-1)[0]]
    const peak = Math.max(...points.map(([, value]) => value))
    const step = 10 ** Math.floor(Math.log10(Math.max(2, peak)))
    const top = Math.max(2, Math.ceil(peak / step) * step)
    const x = (ms) => ((100 * (ms - from)) / Math.max(1, to - from)).toFixed(2)
    const curve = points.map(([ms, value]) => `${x(ms)},${(100 - (100 * value) / top).toFixed(2)}`).join('L')
    const summary = `${label}: now ${compact(points.at(-1)[1])}, at most ${compact(peak)} since ${clock(from)}`
    const picture = h(
      'svg',
      { viewBox: '0 0 100 100', preserveAspectRatio: 'none', role: 'img', 'aria-label': summary },
      h('path', { d: 'M0,0H100M0,50H100M0,100H100' }),
      h('path.area', { d: `M0,100L${curve}V100Z` }),
      h('path.marks', { d: marks.filter((ms) => ms >= from && ms <= to).map((ms) => `M${x(ms)},0V100`).join('') }),
      h('path.curve', { d: `M${curve}` }),
    )
    const labels = (spec, texts) => h(spec, { 'aria-hidden': true }, texts.map((text) => h('span', {}, text)))
    const scale = labels('div.scale', [top, top / 2, 0].map(compact))
    fill(element, h('div.chart', {}, scale, picture, labels('div.times', [from, (from + to) / 2, to].map(clock))))
  }
  return { element, show }
}
