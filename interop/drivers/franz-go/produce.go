package main

import (
	"context"
	"encoding/json"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
)

// produce sends the records of standard input, and reports the outcome of each.
func produce(given options) {
	codec := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[given.Codec]
	acks := map[int]kgo.Acks{0: kgo.NoAck(), 1: kgo.LeaderAck(), -1: kgo.AllISRAcks()}[given.Acks]
	settings := []kgo.Opt{
		kgo.SeedBrokers(given.Broker), kgo.DefaultProduceTopic(given.Topic), kgo.AllowAutoTopicCreation(),
		kgo.ProducerBatchCompression(codec), kgo.RequiredAcks(acks), kgo.MetadataMinAge(milliseconds(200)),
		kgo.RecordPartitioner(explicitOr(kgo.StickyKeyPartitioner(nil))),
	}
	if given.Acks != -1 {
		settings = append(settings, kgo.DisableIdempotentWrite())
	}
	client := must(kgo.NewClient(append(settings, security(given.Settings)...)...))
	defer client.Close()

	input := json.NewDecoder(os.Stdin)
	for index := 0; input.More(); index++ {
		var next record
		check(input.Decode(&next))
		client.Produce(context.Background(), next.toKafka(), func(r *kgo.Record, err error) {
			if err != nil {
				report(fields{"index": index, "error": err.Error()})
			} else {
				report(fields{"index": index, "partition": r.Partition, "offset": r.Offset})
			}
		})
	}
	check(client.Flush(context.Background()))
}

// explicitOr lets a record name its partition, as the other clients do.
func explicitOr(usual kgo.Partitioner) kgo.Partitioner {
	return kgo.BasicConsistentPartitioner(func(topic string) func(*kgo.Record, int) int {
		byKey := usual.ForTopic(topic)
		return func(r *kgo.Record, partitions int) int {
			if r.Partition >= 0 {
				return int(r.Partition)
			}
			return byKey.Partition(r, partitions)
		}
	})
}
