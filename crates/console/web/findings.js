// The doctor's findings: all of them, or those about one topic or group.
import { badge, card, fill, h, link, prose } from './dom.js'
import { clock, counted } from './format.js'

const AT_FIRST = 3

function describe({ severity, summary, evidence, culprits, cure, topic, group }) {
  const entry = (term, ...details) => (details.length ? [h('dt', {}, term), ...details.map((detail) => h('dd', {}, detail))] : [])
  const named = culprits.map(({ client_id, host }) => (host ? `${client_id} on ${host}` : client_id)).join(', ')
  const links = [topic && ['topic ', link('topic', topic)], group && [topic && ', ', 'group ', link('group', group)]].flat()
  return h(
    'article.finding',
    {},
    h('h3', {}, badge(severity, severity), summary),
    h(
      'dl',
      {},
      entry('Evidence', ...evidence),
      named && entry('Culprit', named),
      entry('Cure', prose(cure)),
      (topic || group) && entry('See', links),
    ),
  )
}

export function findings(page, isWanted) {
  let most = AT_FIRST
  let latest = null
  const status = h('span.muted', {}, 'Checking…')
  const list = h('div.stack')
  const more = h('button', { type: 'button', hidden: '', onclick: () => show(latest, (most *= 4)) })
  const element = card('card', 'Findings', [status, more], list)
  element.hidden = Boolean(isWanted)

  function show(report) {
    if (!(latest = report)) return
    const found = report.findings.filter(isWanted ?? (() => true))
    const unchecked = isWanted ? [] : report.unchecked.map((what) => h('p.muted', {}, `Not checked: ${what}`))
    status.textContent = `${counted(report.sampled_records, 'record')} sampled at ${clock(report.at_ms)}`
    more.hidden = found.length <= most
    more.textContent = `Show more of ${found.length}`
    element.hidden = Boolean(isWanted) && !found.length
    fill(list, found.length ? found.slice(0, most).map(describe) : h('p', {}, badge('healthy', 'good'), ' Nothing found.'), unchecked)
  }
  page.poll('findings', () => ({}), show, 1000)
  return element
}
