import { chart } from '../chart.js'
import { card, link, tiles } from '../dom.js'
import { findings } from '../findings.js'
import { compact, count, sum } from '../format.js'
import { numeric, table, textual } from '../table.js'
import { groupTable } from './group.js'

export default function overview(page) {
  const figures = tiles()
  const throughput = chart('Records per second')
  const groups = groupTable()
  const columns = [
    textual('Topic', 'name', (name) => link('topic', name)),
    numeric('Partitions', 'partitions'),
    numeric('Records', 'records'),
    numeric('Per second', 'rate'),
  ]
  const topics = table('topics', columns, { empty: 'There is no topic yet.' })
  page.poll('overview', () => ({}), (data) => {
    figures.show({
      'Records per second': compact(data.throughput.at(-1)?.[1]),
      Lag: compact(sum(data.groups, 'lag')),
      Topics: count(data.topics.length),
      Partitions: count(sum(data.topics, 'partitions')),
      Groups: count(data.groups.length),
    })
    throughput.show(data.throughput)
    topics.show(data.topics)
    groups.show(data.groups)
  })
  return [
    figures.element,
    findings(page),
    card('card', 'Records per second', [], throughput.element),
    card('card.half', 'Topics', topics.filter, topics.element),
    card('card.half', 'Groups', groups.filter, groups.element),
  ]
}
