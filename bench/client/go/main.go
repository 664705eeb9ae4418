// franz-go under the load of rust/src/load.rs, with the same arguments and output.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

// measure starts the clocks, and returns the function that reports them.
func measure() func(records int) {
	cpu, wall := cpuSeconds(), time.Now()
	return func(records int) { fmt.Println(records, cpuSeconds()-cpu, time.Since(wall).Seconds()) }
}

func main() {
	action, broker, topic, count := os.Args[2], os.Args[3], os.Args[4], must(strconv.Atoi(os.Args[5]))
	var samples [][][]byte
	for line := range bytes.Lines(must(os.ReadFile(os.Args[6]))) {
		samples = append(samples, bytes.Split(line[:len(line)-1], []byte("\t")))
	}
	if action == "produce" {
		produce(broker, topic, count, samples, os.Args[7], must(strconv.Atoi(os.Args[8])))
	} else {
		consume(broker, topic, count, len(samples[0][1]))
	}
}

func produce(broker, topic string, count int, samples [][][]byte, codec string, batchBytes int) {
	codecs := map[string]kgo.CompressionCodec{"none": kgo.NoCompression(), "lz4": kgo.Lz4Compression()}
	client := must(kgo.NewClient(kgo.SeedBrokers(broker), kgo.DefaultProduceTopic(topic),
		kgo.ProducerLinger(5*time.Millisecond), kgo.ProducerBatchMaxBytes(int32(batchBytes)),
		kgo.ProducerBatchCompression(codecs[codec]), kgo.MaxBufferedRecords(min(200_000, (32<<20)/len(samples[0][1])))))
	var report func(int)
	for range 2 {
		report = measure()
		for sent := range count {
			sample := samples[sent%len(samples)]
			client.Produce(context.Background(), kgo.KeySliceRecord(sample[0], sample[1]), func(_ *kgo.Record, err error) { check(err) })
		}
		check(client.Flush(context.Background()))
	}
	report(count)
}

func consume(broker, topic string, count, valueBytes int) {
	client := must(kgo.NewClient(kgo.SeedBrokers(broker), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(8<<20), kgo.FetchMaxPartitionBytes(1<<20)))
	var records, total, before int
	var report func(int)
	for records < 2*count {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) { records, total = records+1, total+len(record.Value) })
		if report == nil && records >= count {
			report, before = measure(), records
		}
	}
	if total != records*valueBytes {
		log.Fatal("the values differ from those written")
	}
	report(records - before)
}
