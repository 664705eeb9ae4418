package main

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
)

// A topic knows which partitions each broker leads.
type topic struct {
	name    string
	id      [16]byte
	leaders []leader
}

type leader struct {
	address    string
	partitions []int32
}

func (c *cluster) create(partitions int) topic {
	const name = "events"
	must(c.admin.CreateTopic(ctx, int32(partitions), int16(*nodes), nil, name))
	await("the topic's leaders", func() bool {
		ends, err := c.admin.ListEndOffsets(ctx, name)
		return err == nil && ends.Error() == nil && len(ends[name]) == partitions
	})
	metadata := must(c.admin.Metadata(ctx, name))
	created := topic{name: name, id: metadata.Topics[name].ID}
	for _, broker := range metadata.Brokers {
		led := leader{address: fmt.Sprint(broker.Host, ":", broker.Port)}
		for _, partition := range metadata.Topics[name].Partitions.Sorted() {
			if partition.Leader == broker.NodeID {
				led.partitions = append(led.partitions, partition.Partition)
			}
		}
		if led.partitions != nil {
			created.leaders = append(created.leaders, led)
		}
	}
	return created
}

func (c *cluster) stored(t topic) (records int64) {
	must(c.admin.ListEndOffsets(ctx, t.name)).Each(func(end kadm.ListedOffset) { records += must(end.Offset, end.Err) })
	return records
}
