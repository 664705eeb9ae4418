import { card, fill, h, link, prose, tiles } from '../dom.js'
import { findings } from '../findings.js'
import { compact, count, counted, moment } from '../format.js'
import { heat } from '../heat.js'
import { numeric, table, textual } from '../table.js'
import { groupTable } from './group.js'

const percent = (value) => `${value}%`
const nullable = (text) => (text == null ? h('span.muted', {}, 'null') : text)

function recordsCard(page, name) {
  const query = { name, partition: null, before: null }
  const columns = [
    numeric('Offset', 'offset', String),
    { ...textual('Time', 'timestamp', moment), kind: 'unbroken' },
    { ...textual('Key', 'key', nullable), kind: 'code' },
    { ...textual('Value', 'value', nullable), kind: 'code' },
    { ...textual('Headers', 'headers', (headers) => headers.join(', ')), kind: 'code' },
  ]
  const records = table('records', columns, { rows: 15, empty: 'No records here.' })
  const place = h('span.muted')
  let older = null
  const go = (change) => ask(Object.assign(query, change))
  const newest = h('button', { type: 'button', onclick: () => go({ before: null }) }, 'Newest')
  const back = h('button', { type: 'button', onclick: () => go({ before: older }) }, 'Older')
  const ask = page.poll('records', () => query, (data) => {
    older = data.older
    back.disabled = older == null
    place.textContent = `Partition ${query.partition ?? 0}`
    records.show(data.records)
  })
  return { element: card('card', 'Records', [place, newest, back], records.element), open: (partition) => go({ partition, before: null }) }
}

function keyCards(page, name) {
  const share = { title: '', value: (row) => row.percent, show: (value) => h('div.share', { '--share': percent(value) }) }
  const columns = [{ ...textual('Key', 'key'), kind: 'code' }, numeric('Partition', 'partition', String), numeric('Share', 'percent', percent), share]
  const keys = table('hot keys', columns, { empty: 'No sampled record has a key.' })
  const sampled = h('span.muted')
  const counts = table('growth preview', [
    numeric('Partitions', 'partitions'),
    numeric('Keys moved', 'keys_moved_percent', percent),
    numeric('Records moved', 'records_moved_percent', percent),
    numeric('Fullest ÷ mean', 'skew', String),
  ], { empty: 'There are no keys to move.' })
  const waiting = table('waiting groups', [
    textual('Group', 'group', (group) => link('group', group)),
    numeric('Lag', 'lag'),
    textual('Outlook', 'outlook'),
  ], { rows: 5, empty: 'No group reads it.' })
  const advice = h('div.stack')
  const to = h('input', { type: 'number', min: 2, onchange: () => ask() })
  const ask = page.poll('keys', () => ({ name, to: to.value }), ({ heaviest, preview, guarantee }) => {
    keys.show(heaviest)
    if (!preview) return fill(advice, h('p', {}, 'The preview needs the right to describe the settings of this topic.'))
    sampled.textContent = `${counted(preview.sampled_keys, 'key')} in the newest ${counted(preview.sampled_records, 'record')}`
    to.placeholder = preview.to
    to.min = preview.from + 1
    counts.show(preview.counts)
    waiting.show(preview.groups)
    fill(
      advice,
      h('p', {}, prose(`Guarantee: ${guarantee}.`)),
      preview.recommended && h('p', {}, `Recommended: ${preview.recommended}, under which no key moves between the old partitions.`),
    )
  }, 10000)
  return [
    card('card.half', 'Hot keys', sampled, keys.element),
    card('card.half', 'Growth preview', h('label', {}, 'Grow to', to), counts.element, waiting.element, advice),
  ]
}

export default function topic(page, name) {
  const figures = tiles()
  const groups = groupTable()
  const records = recordsCard(page, name)
  const selection = h('p', { 'aria-live': 'off' })
  const growths = h('div.muted')
  let partitions = []
  let selected = 0
  const describe = (index) => {
    const { leader, records, rate } = partitions[index]
    if (records == null) return `Partition ${index} does not answer`
    return `Partition ${index}: ${counted(records, 'record')}, ${count(rate ?? 0)} per second, led by node ${leader}`
  }
  const map = heat('Partitions', (index) => {
    selection.textContent = describe((selected = index))
    records.open(index)
  })
  const options = [h('option', { value: 'records' }, 'By records'), h('option', { value: 'rate' }, 'By rate')]
  const measure = h('select', { 'aria-label': 'Colour the partitions', onchange: () => draw() }, options)
  function draw() {
    map.show(partitions.map((partition) => (partition.records == null ? null : (partition[measure.value] ?? 0))), describe)
    selection.textContent = describe(Math.min(selected, partitions.length - 1))
  }
  page.poll('topic', () => ({ name }), (data) => {
    partitions = data.partitions
    figures.show({
      'Records per second': compact(data.rate),
      Records: compact(data.records),
      Partitions: count(partitions.length),
      Groups: count(data.groups.length),
    })
    draw()
    groups.show(data.groups)
    fill(growths, data.growths.map(({ from, to, started_ms, stragglers }) =>
      h('p', {}, `Grew from ${from} to ${to} partitions on ${moment(started_ms)}, with ${counted(stragglers, 'straggler')}.`)))
  })
  return [
    figures.element,
    findings(page, (finding) => finding.topic === name),
    card('card', 'Partitions', measure, map.element, h('div', {}, selection, growths)),
    ...keyCards(page, name),
    card('card', 'Groups', groups.filter, groups.element),
    records.element,
  ]
}
