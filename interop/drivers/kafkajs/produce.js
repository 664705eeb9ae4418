// Sends the records of standard input, and reports the outcome of each.
const readline = require('node:readline')
const { setTimeout } = require('node:timers/promises')
const { CompressionTypes, Partitioners } = require('kafkajs')

const RECORDS_PER_REQUEST = 500
const LINGER_MS = 20

function parse(line) {
  const { key, value, headers, partition, timestamp } = JSON.parse(line)
  const message = { key, value, headers: {} }
  for (const [name, text] of headers) (message.headers[name] ??= []).push(text)
  if (partition >= 0) message.partition = partition
  if (timestamp >= 0) message.timestamp = timestamp
  return message
}

module.exports = async function produce(kafka, { topic, codec, acks }, report) {
  const messages = []
  let ended = false
  const lines = readline.createInterface({ input: process.stdin })
  lines.on('line', (line) => messages.push(parse(line))).on('close', () => (ended = true))

  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec]
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner })
  await producer.connect()
  for (let first = 0; !ended || first < messages.length; ) {
    if (!ended && messages.length - first < RECORDS_PER_REQUEST) await setTimeout(LINGER_MS)
    const batch = messages.slice(first, first + RECORDS_PER_REQUEST)
    if (batch.length === 0) continue
    // KafkaJS gives no position per record.
    const outcome = await producer.send({ topic, compression, acks, messages: batch }).then(
      () => ({ partition: -1, offset: -1 }),
      (error) => ({ error: error.type ?? error.message }),
    )
    batch.forEach((_, i) => report({ index: first + i, ...outcome }))
    first += batch.length
  }
  await producer.disconnect()
}
