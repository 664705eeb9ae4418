// KafkaJS behind the driver contract of interop/README.md. It has gzip only, and eager round-robin only.
const { Kafka, logLevel } = require('kafkajs')

const roles = { produce: require('./produce'), consume: require('./consume'), admin: require('./admin') }
const options = JSON.parse(process.argv[3])
const kafka = new Kafka({
  brokers: [options.broker],
  retry: { retries: 20, initialRetryTime: 100, maxRetryTime: 1000 },
  logLevel: logLevel.ERROR,
  logCreator: () => ({ log }) => console.error(log.message, log.error ?? ''),
  ...options.settings,
})
const report = (fields) => console.log(JSON.stringify(fields))

roles[process.argv[2]](kafka, options, report).catch((error) => {
  console.error(error)
  process.exit(1)
})
