package main

import (
	"context"
	"encoding/json"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
)

// produce sends the records of standard input, and repeats each with its outcome.
func produce(given options) {
	client := must(kgo.NewClient(given.common()...))
	defer client.Close()
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var next struct {
			Topic, Key string
			Value      *string
			Partition  int32
			Sent       int64
		}
		check(input.Decode(&next))
		record := &kgo.Record{Topic: next.Topic, Partition: next.Partition, Key: []byte(next.Key)}
		if next.Value != nil {
			record.Value = []byte(*next.Value)
		}
		client.Produce(context.Background(), record, func(stored *kgo.Record, err error) {
			event := fields{"topic": next.Topic, "partition": next.Partition, "key": next.Key, "value": next.Value, "sent": next.Sent}
			if err != nil {
				event["error"] = err.Error()
				report("unacknowledged", event)
			} else {
				event["offset"] = stored.Offset
				report("acknowledged", event)
			}
		})
	}
	check(client.Flush(context.Background()))
}
