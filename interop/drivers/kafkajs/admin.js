// Takes a topic and an empty group through the admin API, and reports what it sees.
const { ConfigResourceTypes } = require('kafkajs')

module.exports = async function administer(kafka, { topic, group, time, new_topic: newTopic, old_topic: oldTopic }, report) {
  const admin = kafka.admin()
  await admin.connect()
  report({ cluster_id: (await admin.describeCluster()).clusterId })

  const [since] = await admin.fetchTopicOffsetsByTimestamp(topic, time)
  report({ offset_at_time: Number(since.offset) })
  await admin.deleteTopicRecords({ topic, partitions: [{ partition: 0, offset: since.offset }] })
  const [bounds] = await admin.fetchTopicOffsets(topic)
  report({ start: Number(bounds.low), end: Number(bounds.high) })

  const [commits] = await admin.fetchOffsets({ groupId: group, topics: [topic] })
  report({ committed: Number(commits.partitions[0].offset) })
  report({ groups: (await admin.listGroups()).groups.map(({ groupId }) => groupId) })
  report({ state: (await admin.describeGroups([group])).groups[0].state })
  await admin.deleteGroups([group])

  const resource = { type: ConfigResourceTypes.TOPIC, name: topic }
  const { resources } = await admin.describeConfigs({ resources: [{ ...resource, configNames: ['retention.ms'] }] })
  report({ retention_ms: resources[0].configEntries[0].configValue })
  await admin.alterConfigs({ resources: [{ ...resource, configEntries: [{ name: 'retention.bytes', value: '5000000' }] }] })

  await admin.createPartitions({ topicPartitions: [{ topic, count: 2 }] })
  await admin.createTopics({ topics: [{ topic: newTopic, numPartitions: 3 }], waitForLeaders: false })
  await admin.deleteTopics({ topics: [oldTopic] })
  await admin.disconnect()
}
