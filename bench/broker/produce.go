package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A shape describes idempotent producers with acks=all. Each request has Batches batches, for as many
// partitions, of Records records of Bytes bytes. Each of the Readers follows the whole topic.
type shape struct {
	Connections, InFlight, Partitions, Batches, Records, Bytes, Readers int
	LZ4                                                                 bool
}

const windowBytes = 1 << 30 // a window ends early at this size, to spare the disk

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func parseShape(text string) (s shape) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	check(decoder.Decode(&s))
	if min(s.Connections, s.InFlight, s.Partitions, s.Batches, s.Records, s.Bytes) < 1 {
		check(errors.New("a shape needs Connections, InFlight, Partitions, Batches, Records and Bytes, each 1 or more"))
	}
	return s
}

func produce(s shape) load {
	return func(c *cluster) window {
		t := c.create(s.Partitions)
		producers, readers := s.producers(c, t), s.readers(c, t)
		var acknowledged int64
		return func(length time.Duration) outcome {
			result := c.measure(func() int64 {
				finish := follow(readers)
				records := s.write(c, producers, length)
				acknowledged += records
				finish(acknowledged)
				return records
			})
			if stored := c.stored(t); stored != acknowledged {
				check(fmt.Errorf("%d records were acknowledged, and %d are stored", acknowledged, stored))
			}
			return result
		}
	}
}

type producer struct {
	*connection
	request    *kmsg.ProduceRequest
	partitions []int32
	sequences  map[int32]uint32
	turn       int // where it is in its round of the partitions; producers start apart
}

func (s shape) producers(c *cluster, t topic) (all []*producer) {
	for i := range s.Connections {
		identity := must(kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, c.client))
		check(kerr.ErrorForCode(identity.ErrorCode))
		led := t.leaders[i%len(t.leaders)]
		batches := make([]kmsg.ProduceRequestTopicPartition, min(s.Batches, len(led.partitions)))
		for j := range batches {
			batches[j].Records = s.batch(identity, rand.New(rand.NewPCG(uint64(i), uint64(j))))
		}
		request := &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 30000,
			Topics: []kmsg.ProduceRequestTopic{{Topic: t.name, Partitions: batches}}}
		all = append(all, &producer{connection: c.dial(led.address), request: request, partitions: led.partitions,
			sequences: map[int32]uint32{}, turn: i * 7})
	}
	return all
}

// batch encodes records that look like JSON events, and compress like them.
func (s shape) batch(identity *kmsg.InitProducerIDResponse, random *rand.Rand) []byte {
	var records []byte
	for i := range s.Records {
		record := kmsg.Record{OffsetDelta: int32(i), Key: fmt.Appendf(nil, "acc-%d", random.IntN(100000))}
		for len(record.Value) < s.Bytes {
			record.Value = fmt.Appendf(record.Value, `{"type":"Deposited","amount":%d,"ref":"%x"}`, random.IntN(1e5), random.Uint32())
		}
		record.Value = record.Value[:s.Bytes]
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		records = record.AppendTo(records)
	}
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{PartitionLeaderEpoch: -1, Magic: 2, LastOffsetDelta: int32(s.Records - 1), FirstTimestamp: now,
		MaxTimestamp: now, ProducerID: identity.ProducerID, ProducerEpoch: identity.ProducerEpoch, NumRecords: int32(s.Records)}
	if s.LZ4 {
		var packed bytes.Buffer
		writer := lz4.NewWriter(&packed)
		check(writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))) // as the Java client does
		must(writer.Write(records))
		check(writer.Close())
		records, batch.Attributes = packed.Bytes(), 3
	}
	const headerAfterLength = 49
	batch.Records, batch.Length = records, int32(headerAfterLength+len(records))
	return batch.AppendTo(nil)
}

// write keeps every producer's pipeline full, and returns the number of records acknowledged.
func (s shape) write(c *cluster, producers []*producer, length time.Duration) int64 {
	deadline := time.Now().Add(length)
	quota := int64(windowBytes / *nodes / s.Connections / s.Bytes)
	total := together(producers, func(p *producer) (records int64) {
		reply := &kmsg.ProduceResponse{Version: 9}
		for waiting := 0; ; waiting-- {
			for ; waiting < s.InFlight && records < quota && time.Now().Before(deadline); waiting++ {
				p.sendNext(uint32(s.Records))
			}
			if waiting == 0 {
				return records
			}
			p.receive(reply)
			for _, partition := range reply.Topics[0].Partitions {
				check(kerr.ErrorForCode(partition.ErrorCode))
				records += int64(s.Records)
			}
		}
	})
	c.written += total * int64(s.Bytes**nodes)
	return total
}

// sendNext patches the encoded batches instead of building new ones, which keeps the load cheap.
func (p *producer) sendNext(records uint32) {
	const checksumAt, checksummedFrom, sequenceAt = 17, 21, 53
	for i := range p.request.Topics[0].Partitions {
		batch := &p.request.Topics[0].Partitions[i]
		batch.Partition = p.partitions[p.turn%len(p.partitions)]
		p.turn++
		binary.BigEndian.PutUint32(batch.Records[sequenceAt:], p.sequences[batch.Partition])
		binary.BigEndian.PutUint32(batch.Records[checksumAt:], crc32.Checksum(batch.Records[checksummedFrom:], castagnoli))
		p.sequences[batch.Partition] += records
	}
	p.send(p.request)
}
