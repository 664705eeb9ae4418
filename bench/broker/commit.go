package main

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// commit has 64 groups each commit four partitions' offsets, and wait for the answer.
func commit(c *cluster) window {
	type committer struct {
		*connection
		request *kmsg.OffsetCommitRequest
	}
	t := c.create(4)
	var committers []committer
	for i := range 64 {
		request := kmsg.NewPtrOffsetCommitRequest()
		request.Group, request.Topics = fmt.Sprint("group-", i), []kmsg.OffsetCommitRequestTopic{{Topic: t.name, TopicID: t.id}}
		for partition := range int32(4) {
			each := kmsg.NewOffsetCommitRequestTopicPartition()
			each.Partition = partition
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, each)
		}
		must(request.RequestWith(ctx, c.client)) // retries until the coordinator has loaded
		coordinator := c.admin.FindGroupCoordinators(ctx, request.Group)[request.Group]
		request.Version = 8
		committers = append(committers, committer{c.dial(fmt.Sprint(coordinator.Host, ":", coordinator.Port)), request})
	}
	return func(length time.Duration) outcome {
		deadline := time.Now().Add(length)
		result := c.measure(func() int64 {
			return together(committers, func(each committer) (commits int64) {
				for reply := (&kmsg.OffsetCommitResponse{Version: 8}); time.Now().Before(deadline); commits++ {
					for i := range each.request.Topics[0].Partitions {
						each.request.Topics[0].Partitions[i].Offset++
					}
					each.send(each.request)
					each.receive(reply)
					for _, partition := range reply.Topics[0].Partitions {
						check(kerr.ErrorForCode(partition.ErrorCode))
					}
				}
				return commits
			})
		})
		last := committers[0].request
		if stored := must(c.admin.FetchOffsets(ctx, last.Group))[t.name][0].At; stored != last.Topics[0].Partitions[0].Offset {
			check(fmt.Errorf("offset %d was committed, and %d is stored", last.Topics[0].Partitions[0].Offset, stored))
		}
		return result
	}
}
