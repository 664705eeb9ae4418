package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func newAdmin(given options) *kadm.Client {
	return kadm.NewClient(must(kgo.NewClient(kgo.SeedBrokers(given.Broker))))
}

// administer takes a topic and an empty group through the admin API, and reports what it sees.
func administer(given options) {
	ctx, topic, group := context.Background(), given.Topic, given.Group
	admin := newAdmin(given)
	defer admin.Close()
	report(fields{"cluster_id": must(admin.BrokerMetadata(ctx)).Cluster})

	since := must(admin.ListOffsetsAfterMilli(ctx, given.Time, topic))
	report(fields{"offset_at_time": since[topic][0].Offset})
	check(must(admin.DeleteRecords(ctx, since.Offsets())).Error())
	report(fields{
		"start": must(admin.ListStartOffsets(ctx, topic))[topic][0].Offset,
		"end":   must(admin.ListEndOffsets(ctx, topic))[topic][0].Offset,
	})

	report(fields{"committed": must(admin.FetchOffsets(ctx, group))[topic][0].At})
	report(fields{"groups": must(admin.ListGroups(ctx)).Groups()})
	report(fields{"state": must(admin.DescribeGroups(ctx, group))[group].State})
	must(admin.DeleteGroup(ctx, group))

	for _, config := range must(admin.DescribeTopicConfigs(ctx, topic))[0].Configs {
		if config.Key == "retention.ms" {
			report(fields{"retention_ms": config.Value})
		}
	}
	replacement := []kadm.AlterConfig{{Name: "retention.bytes", Value: new("5000000")}}
	check(must(admin.AlterTopicConfigsState(ctx, replacement, topic))[0].Err)

	check(must(admin.UpdatePartitions(ctx, 2, topic)).Error())
	must(admin.CreateTopic(ctx, 3, -1, nil, given.NewTopic))
	must(admin.DeleteTopic(ctx, given.OldTopic))
}
