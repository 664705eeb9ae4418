package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const pollPause = 100 * time.Millisecond

func (given options) member(topics ...string) []kgo.Opt {
	return append(given.common(), kgo.ConsumerGroup(given.Group), kgo.ConsumeTopics(topics...),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
}

// consume reports what it reads, and commits after each poll.
func consume(given options) {
	client := must(kgo.NewClient(append(given.member(given.Topics...), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll())...))
	defer client.CloseAllowingRebalance()
	// Never committing less than before makes every step back the broker's.
	furthest := map[string]*kgo.Record{}
	for running := untilInputEnds(); running.Err() == nil; time.Sleep(pollPause) {
		polled := map[string]*kgo.Record{}
		for _, record := range poll(running, client.PollFetches) {
			report("read", fields{"group": given.Group, "topic": record.Topic, "partition": record.Partition,
				"offset": record.Offset, "value": string(record.Value)})
			name := partitionName(record.Topic, record.Partition)
			if furthest[name] == nil || furthest[name].Offset < record.Offset {
				furthest[name] = record
			}
			polled[name] = furthest[name]
		}
		if len(polled) > 0 {
			commit(client, given.Group, polled)
		}
		client.AllowRebalance()
	}
}

func poll(running context.Context, fetch func(context.Context) kgo.Fetches) []*kgo.Record {
	fetches := fetch(running)
	fetches.EachError(func(topic string, partition int32, err error) {
		var loss *kgo.ErrDataLoss
		event := fields{"error": fmt.Sprint(partitionName(topic, partition), ": ", err)}
		if errors.Is(err, kerr.OffsetOutOfRange) || errors.As(err, &loss) {
			report("reset", event)
		} else if running.Err() == nil {
			report("error", event)
		}
	})
	return fetches.Records()
}

func commit(client *kgo.Client, group string, last map[string]*kgo.Record) {
	var records []*kgo.Record
	offsets := map[string]int64{}
	for name, record := range last {
		records = append(records, record)
		offsets[name] = record.Offset + 1
	}
	if err := client.CommitRecords(context.Background(), records...); err != nil {
		report("error", fields{"error": "commit: " + err.Error()})
	} else {
		report("committed", fields{"group": group, "offsets": offsets})
	}
}

func partitionName(topic string, partition int32) string { return fmt.Sprint(topic, "-", partition) }
