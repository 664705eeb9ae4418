package main

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A record is the JSON form that all drivers share. Pointers keep null apart from empty.
type record struct {
	Key       *string      `json:"key"`
	Value     *string      `json:"value"`
	Headers   [][2]*string `json:"headers"`
	Partition int32        `json:"partition"`
	Offset    int64        `json:"offset"`
	Timestamp int64        `json:"timestamp"`
}

func (r record) toKafka() *kgo.Record {
	out := &kgo.Record{Key: bytesOf(r.Key), Value: bytesOf(r.Value), Partition: r.Partition}
	if r.Timestamp >= 0 {
		out.Timestamp = time.UnixMilli(r.Timestamp)
	}
	for _, header := range r.Headers {
		out.Headers = append(out.Headers, kgo.RecordHeader{Key: *header[0], Value: bytesOf(header[1])})
	}
	return out
}

func fromKafka(r *kgo.Record) record {
	headers := [][2]*string{}
	for _, header := range r.Headers {
		headers = append(headers, [2]*string{&header.Key, textOf(header.Value)})
	}
	return record{textOf(r.Key), textOf(r.Value), headers, r.Partition, r.Offset, r.Timestamp.UnixMilli()}
}

func bytesOf(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func textOf(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	return new(string(bytes))
}
