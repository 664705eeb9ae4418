package main

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// latency sends 5,000 keyed records a second through eight franz-go producers to a franz-go group.
// Sending never waits for the broker, so a stall counts against every record that it holds up.
func latency(c *cluster) window {
	const tick, perTick = time.Millisecond, 5
	t := c.create(48)
	var producers []*kgo.Client
	for range 8 {
		producers = append(producers, c.newClient(kgo.DefaultProduceTopic(t.name), kgo.ProducerLinger(0),
			kgo.ProducerBatchCompression(kgo.NoCompression())))
	}
	consumer := c.newClient(kgo.ConsumeTopics(t.name), kgo.ConsumerGroup("balances"))
	c.clients = append(append(c.clients, consumer), producers...)
	return func(length time.Duration) outcome {
		records, began := int(length/tick)*perTick, time.Now()
		var delays []time.Duration
		result := c.measure(func() int64 {
			go func() {
				for i := range records {
					time.Sleep(time.Duration(i/perTick)*tick - time.Since(began))
					value := binary.BigEndian.AppendUint64(make([]byte, 92, 100), uint64(time.Since(began)))
					producers[i%len(producers)].Produce(ctx, kgo.KeySliceRecord(fmt.Append(nil, "acc-", i), value),
						func(_ *kgo.Record, err error) { check(err) })
				}
			}()
			for len(delays) < records {
				fetches := consumer.PollFetches(ctx)
				check(fetches.Err())
				fetches.EachRecord(func(r *kgo.Record) {
					delays = append(delays, time.Since(began)-time.Duration(binary.BigEndian.Uint64(r.Value[92:])))
				})
			}
			return int64(records)
		})
		slices.Sort(delays)
		result.p99 = delays[len(delays)*99/100]
		return result
	}
}
