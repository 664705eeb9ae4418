// One member of a group, until standard input ends.
const { once } = require('node:events')
const fs = require('node:fs')
const { setTimeout: sleep } = require('node:timers/promises')

const text = (bytes) => bytes?.toString() ?? null

function describe(partition, { key, value, headers, offset, timestamp }) {
  return {
    key: text(key),
    value: text(value),
    headers: Object.entries(headers).flatMap(([name, values]) => [values].flat().map((each) => [name, text(each)])),
    partition,
    offset: Number(offset),
    timestamp: Number(timestamp),
  }
}

module.exports = async function consume(kafka, options, report) {
  const endOfInput = once(process.stdin.resume(), 'end')
  const journal = fs.openSync(options.journal, 'a')
  const consumer = kafka.consumer({
    groupId: options.group,
    sessionTimeout: options.session_ms,
    rebalanceTimeout: options.max_poll_ms,
    heartbeatInterval: 300,
    metadataMaxAge: 1000,
    maxWaitTimeInMs: 300,
  })
  let owned = []
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    const assigned = payload.memberAssignment[options.topic] ?? []
    report({ revoked: owned, assigned })
    owned = assigned
  })
  await consumer.connect()
  await consumer.subscribe({ topic: options.topic, fromBeginning: true })
  await consumer.run({
    eachMessage: async ({ partition, message }) => {
      if (options.delay_ms) await sleep(options.delay_ms)
      fs.writeSync(journal, JSON.stringify(describe(partition, message)) + '\n')
    },
  })
  await endOfInput
  await consumer.disconnect()
}
