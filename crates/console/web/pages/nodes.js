import { badge, card } from '../dom.js'
import { findings } from '../findings.js'
import { bytes, duration } from '../format.js'
import { numeric, table, textual } from '../table.js'

function flatten({ report, ...broker }) {
  const fault = report?.fault ?? (report?.damage_count ? 'damaged records' : broker.behind ? 'replicas behind' : null)
  const seconds = report && (Date.now() - report.started_ms) / 1000
  return { ...report, ...broker, fault, seconds, sync: report && report.journal_micros / report.journal_writes / 1000 }
}

export default function nodes(page) {
  const brokers = table('nodes', [
    textual('Node', 'id'),
    textual('Address', 'address'),
    textual('State', 'fault', (fault) => (fault ? badge(fault, 'critical') : badge('up', 'good'))),
    numeric('Leads', 'leads'),
    numeric('Replicas', 'replicas'),
    numeric('Out of sync', 'behind'),
  ], { rows: 50 })
  const insides = table('disks', [
    textual('Node', 'id'),
    textual('Version', 'version'),
    numeric('Up for', 'seconds', duration),
    numeric('Connections', 'connections'),
    numeric('Stored', 'stored_bytes', bytes),
    numeric('Free', 'free_disk_bytes', bytes),
    numeric('Journalled', 'journal_bytes', bytes),
    numeric('Fetched', 'fetched_bytes', bytes),
    numeric('Mean sync', 'sync', (ms) => (ms ? `${ms.toFixed(2)} ms` : duration())),
    numeric('Refused batches', 'refused_batches'),
  ], { rows: 50, empty: 'Only ordlog brokers report these.' })
  page.poll('nodes', () => ({}), (data) => {
    brokers.show(data.map(flatten))
    insides.show(data.filter((node) => node.report).map(flatten))
  })
  return [
    findings(page, (finding) => !finding.topic && !finding.group),
    card('card', 'Brokers', brokers.filter, brokers.element),
    card('card', 'Disks and traffic', insides.filter, insides.element),
  ]
}
