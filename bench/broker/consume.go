package main

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A reader follows one leader's partitions in a fetch session, with the Java consumer's size limits.
type reader struct {
	*connection
	topic          string
	offsets        map[int32]int64
	moved          []int32 // partitions whose offset the broker has yet to learn
	session, epoch int32
}

func (s shape) readers(c *cluster, t topic) (all []*reader) {
	for range s.Readers {
		for _, led := range t.leaders {
			r := &reader{connection: c.dial(led.address), topic: t.name, offsets: map[int32]int64{}}
			for _, partition := range led.partitions {
				r.offsets[partition] = 0
			}
			r.rewind()
			all = append(all, r)
		}
	}
	return all
}

func (r *reader) rewind() {
	r.moved = nil
	for partition := range r.offsets {
		r.offsets[partition] = 0
		r.moved = append(r.moved, partition)
	}
}

// fetch makes one request, and returns the number of records in the reply's whole batches.
func (r *reader) fetch() (records int64) {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MaxWaitMillis, request.MinBytes, request.MaxBytes = 12, 10, 1, 50<<20
	request.SessionID, request.SessionEpoch = r.session, r.epoch
	wanted := kmsg.FetchRequestTopic{Topic: r.topic}
	for _, partition := range r.moved {
		each := kmsg.NewFetchRequestTopicPartition()
		each.Partition, each.FetchOffset, each.PartitionMaxBytes = partition, r.offsets[partition], 1<<20
		wanted.Partitions = append(wanted.Partitions, each)
	}
	if r.moved != nil {
		request.Topics = append(request.Topics, wanted)
	}
	r.send(request)
	reply := &kmsg.FetchResponse{Version: 12}
	r.receive(reply)
	check(kerr.ErrorForCode(reply.ErrorCode))
	if r.session = reply.SessionID; r.session != 0 {
		r.moved, r.epoch = nil, r.epoch+1
	}
	for _, topic := range reply.Topics {
		for _, partition := range topic.Partitions {
			check(kerr.ErrorForCode(partition.ErrorCode))
			read := countRecords(partition.RecordBatches, r.offsets[partition.Partition])
			r.offsets[partition.Partition] += read
			records += read
			if read > 0 && r.session != 0 {
				r.moved = append(r.moved, partition.Partition)
			}
		}
	}
	return records
}

// countRecords walks batch headers, which must follow on from the offset without a gap.
func countRecords(batches []byte, offset int64) (records int64) {
	const lengthAt, lengthFrom, lastDeltaAt = 8, 12, 23
	for len(batches) >= lengthFrom {
		size := lengthFrom + int(binary.BigEndian.Uint32(batches[lengthAt:]))
		if size > len(batches) {
			break
		}
		if base := int64(binary.BigEndian.Uint64(batches)); base != offset+records {
			check(fmt.Errorf("a batch starts at %d, not at %d", base, offset+records))
		}
		records += int64(binary.BigEndian.Uint32(batches[lastDeltaAt:])) + 1
		batches = batches[size:]
	}
	return records
}

// follow starts the readers. Its result waits until each copy of the topic has been read up to that many records.
func follow(readers []*reader) (finish func(records int64)) {
	var read atomic.Int64
	var stop atomic.Bool
	partitions := map[int32]bool{}
	followed := 0
	for _, r := range readers {
		for partition, offset := range r.offsets {
			read.Add(offset)
			partitions[partition] = true
			followed++
		}
	}
	done := make(chan int64)
	go func() {
		done <- together(readers, func(r *reader) int64 {
			for !stop.Load() {
				read.Add(r.fetch())
			}
			return 0
		})
	}()
	return func(records int64) {
		await("the readers", func() bool { return read.Load() == records*int64(followed/max(1, len(partitions))) })
		stop.Store(true)
		<-done
	}
}

// replay reads a topic that is in the page cache from its start, over and over.
func replay(s shape) load {
	return func(c *cluster) window {
		t := c.create(s.Partitions)
		stored := s.write(c, s.producers(c, t), time.Minute)
		readers := s.readers(c, t)
		return func(length time.Duration) outcome {
			return c.measure(func() (records int64) {
				for deadline := time.Now().Add(length); time.Now().Before(deadline); records += stored * int64(s.Readers) {
					for _, r := range readers {
						r.rewind()
					}
					follow(readers)(stored)
				}
				return records
			})
		}
	}
}
