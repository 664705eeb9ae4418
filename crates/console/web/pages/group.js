import { chart } from '../chart.js'
import { badge, card, fill, h, link, tiles } from '../dom.js'
import { findings } from '../findings.js'
import { compact, count, counted, duration, moment } from '../format.js'
import { numeric, table, textual } from '../table.js'

// From the best to the worst.
const TONES = {
  ok: 'good',
  catching_up: 'good',
  behind: '',
  no_commit: '',
  stopped: '',
  held: 'warning',
  growing: 'warning',
  stuck: 'critical',
  overtaken: 'critical',
}

export function groupTable() {
  const state = (state) => badge(state, state === 'Stable' ? 'good' : state === 'Empty' ? '' : 'warning')
  const columns = [
    textual('Group', 'name', (name) => link('group', name)),
    textual('State', 'state', state),
    numeric('Members', 'members'),
    numeric('Lag', 'lag'),
  ]
  return table('groups', columns, { sort: 'Lag', empty: 'No group.' })
}

function partitionTable() {
  const verdict = textual('Verdict', 'verdict', (verdict) => badge(verdict.replace('_', ' '), TONES[verdict]))
  const columns = [
    textual('Topic', 'topic', (name) => link('topic', name)),
    numeric('Partition', 'partition', String),
    numeric('Committed', 'committed'),
    numeric('End', 'end'),
    numeric('Lag', 'lag'),
    numeric('Behind', 'seconds_behind', duration),
    numeric('Trend', 'trend', (trend) => (trend == null ? count(trend) : `${trend > 0 ? '+' : ''}${compact(trend)}/s`)),
    numeric('Caught up in', 'catch_up_seconds', duration),
    { ...verdict, rank: (row) => Object.keys(TONES).indexOf(row.verdict) },
    textual('Owner', 'client_id'),
  ]
  return table('partitions', columns, { rows: 15, sort: 'Verdict' })
}

function rebalance({ generation, started_ms, members, paused, unowned_ms, causes, moves }) {
  const facts = [
    `generation ${generation}`,
    counted(members, 'member'),
    paused && `${counted(paused, 'partition')} stopped without moving`,
    unowned_ms && `no owner for up to ${duration(unowned_ms / 1000)}`,
  ]
  return h(
    'li',
    {},
    h('h3', {}, causes.join('; ')),
    h('p.muted', {}, [moment(started_ms), ...facts.filter(Boolean)].join(' · ')),
    moves.map((move) => h('p.code', {}, move)),
  )
}

export default function group(page, name) {
  const figures = tiles()
  const lag = chart('Lag')
  const partitions = partitionTable()
  const columns = [textual('Member', 'id'), { ...textual('Host', 'host'), kind: 'unbroken' }, numeric('Partitions', 'partitions'), textual('Which', 'owns')]
  const members = table('members', columns, { empty: 'It has no members.' })
  const timeline = h('ul.timeline', { tabindex: 0, 'aria-label': 'Rebalances, newest first' })
  const query = () => ({ name })
  let marks = []
  page.poll('group', query, (data) => {
    figures.show({ Lag: compact(data.lag), State: data.state, Members: count(data.members.length), Assignor: data.assignor || count() })
    lag.show(data.lags ?? [], marks)
    members.show(data.members)
  })
  page.poll('lag', query, partitions.show, 3000)
  page.poll('rebalances', query, (reports) => {
    marks = reports.map((report) => report.started_ms)
    fill(timeline, reports.length ? reports.map(rebalance) : h('li.muted', {}, 'None is on record.'))
  }, 5000)
  return [
    figures.element,
    findings(page, (finding) => finding.group === name),
    card('card', 'Lag', h('span.muted', {}, 'Dashed lines are rebalances'), lag.element),
    card('card', 'Partitions', partitions.filter, partitions.element),
    card('card.half', 'Members', members.filter, members.element),
    card('card.half', 'Rebalances', [], timeline),
  ]
}
