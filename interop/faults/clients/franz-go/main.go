// This program is franz-go in the roles of interop/faults/README.md.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
)

type options struct {
	Brokers, Topics, Groups []string
	Group, Source, Target   string
	Partitions              int
	Checkable, Impatient    bool
}

type fields = map[string]any

func main() {
	var given options
	check(json.Unmarshal([]byte(os.Args[2]), &given))
	roles := map[string]func(options){"produce": produce, "consume": consume, "copy": copyRecords, "observe": observe}
	roles[os.Args[1]](given)
}

func (given options) common() []kgo.Opt {
	settings := []kgo.Opt{kgo.SeedBrokers(given.Brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner())}
	if given.Checkable {
		settings = append(settings, kgo.ProducerBatchCompression(kgo.NoCompression()))
	}
	if given.Impatient {
		settings = append(settings, kgo.MetadataMinAge(200*time.Millisecond),
			kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
			kgo.ProduceRequestTimeout(time.Second), kgo.RequestTimeoutOverhead(time.Second),
			kgo.FetchMaxWait(500*time.Millisecond), kgo.SessionTimeout(6*time.Second),
			kgo.HeartbeatInterval(500*time.Millisecond), kgo.RebalanceTimeout(10*time.Second))
	}
	return settings
}

// untilInputEnds is cancelled when the run asks this client to finish.
func untilInputEnds() context.Context {
	running, cancel := context.WithCancel(context.Background())
	go func() {
		io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	return running
}

// now reads the clock that all processes share. Go's own monotonic readings are relative to the process.
func now() int64 {
	const clockMonotonic = 1
	var reading syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clockMonotonic, uintptr(unsafe.Pointer(&reading)), 0)
	return reading.Nano()
}

var reporting sync.Mutex

func report(kind string, event fields) {
	reporting.Lock()
	defer reporting.Unlock()
	event["kind"], event["at"] = kind, now()
	check(json.NewEncoder(os.Stdout).Encode(event))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
