package main

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const observePause = 20 * time.Millisecond

// observe asks every node for the groups' commits, so that a deposed coordinator is asked too.
func observe(given options) {
	running := untilInputEnds()
	// Later versions name topics by id.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), 8)
	var observers sync.WaitGroup
	for _, address := range given.Brokers {
		observers.Go(func() {
			client := must(kgo.NewClient(kgo.SeedBrokers(address), kgo.MaxVersions(versions)))
			defer client.Close()
			for ; running.Err() == nil; time.Sleep(observePause) {
				fetchCommits(running, client.SeedBrokers()[0], address, given)
			}
		})
	}
	observers.Wait()
}

func fetchCommits(running context.Context, node *kgo.Broker, address string, given options) {
	var wanted []kmsg.OffsetFetchRequestGroupTopic
	for _, topic := range given.Topics {
		all := kmsg.OffsetFetchRequestGroupTopic{Topic: topic}
		for partition := range int32(given.Partitions) {
			all.Partitions = append(all.Partitions, partition)
		}
		wanted = append(wanted, all)
	}
	// Without RequireStable, the offsets of a committed transaction may show late.
	request := &kmsg.OffsetFetchRequest{RequireStable: true}
	for _, group := range given.Groups {
		request.Groups = append(request.Groups, kmsg.OffsetFetchRequestGroup{Group: group, MemberEpoch: -1, Topics: wanted})
	}
	began := now()
	response, err := request.RequestWith(running, node)
	if err != nil {
		return
	}
	for _, group := range response.Groups {
		if group.ErrorCode != 0 && group.ErrorCode != kerr.GroupIDNotFound.Code {
			continue
		}
		// What the answer leaves out, a consumer takes for "no commit".
		offsets := map[string]int64{}
		for _, topic := range wanted {
			for _, partition := range topic.Partitions {
				offsets[partitionName(topic.Topic, partition)] = -1
			}
		}
		for _, topic := range group.Topics {
			for _, partition := range topic.Partitions {
				name := partitionName(topic.Topic, partition.Partition)
				offsets[name] = partition.Offset
				if partition.ErrorCode != 0 {
					delete(offsets, name)
				}
			}
		}
		report("observed", fields{"group": group.Group, "node": address, "began": began, "offsets": offsets})
	}
}
