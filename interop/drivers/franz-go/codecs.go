package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// listCodecs reports how each record of a one-partition topic is compressed, which other clients do not reveal.
func listCodecs(given options) {
	ctx := context.Background()
	client := must(kgo.NewClient(kgo.SeedBrokers(given.Broker), kgo.ConsumeTopics(given.Topic)))
	defer client.Close()
	end := must(kadm.NewClient(client).ListEndOffsets(ctx, given.Topic))[given.Topic][0]
	check(end.Err)
	names := []string{"none", "gzip", "snappy", "lz4", "zstd"}
	var codecs []string
	for int64(len(codecs)) < end.Offset {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { codecs = append(codecs, names[r.Attrs.CompressionType()]) })
	}
	report(fields{"codecs": codecs})
}
