// This benchmark puts the same loads on ordlog and on a peer, Apache Kafka by default, in turns, and prints
// the ratios. The brokers get core 0 and the load gets core 1.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
)

// A load sets a cluster up, and returns the window that is then run again and again.
type load func(*cluster) window

// A window works for about that long, and checks that the broker stored what it acknowledged.
type window func(time.Duration) outcome

// An outcome is what one window did.
type outcome struct {
	operations               int64
	wall, brokerCPU, loadCPU time.Duration
	p99                      time.Duration // only from windows that measure latency
}

var loads = map[string]load{
	"single":  produce(shape{Connections: 64, InFlight: 1, Partitions: 12, Batches: 1, Records: 1, Bytes: 100}),
	"keyed":   produce(shape{Connections: 16, InFlight: 5, Partitions: 240, Batches: 16, Records: 4, Bytes: 100}),
	"lz4":     produce(shape{Connections: 8, InFlight: 5, Partitions: 48, Batches: 8, Records: 64, Bytes: 200, LZ4: true}),
	"bulk":    produce(shape{Connections: 4, InFlight: 5, Partitions: 12, Batches: 4, Records: 64, Bytes: 1000}),
	"fanout":  produce(shape{Connections: 16, InFlight: 1, Partitions: 48, Batches: 4, Records: 4, Bytes: 100, Readers: 8}),
	"replay":  replay(shape{Connections: 4, InFlight: 5, Partitions: 48, Batches: 8, Records: 16, Bytes: 1000, Readers: 2}),
	"commit":  commit,
	"latency": latency,
}

var (
	brokerProgram = flag.String("broker", "", "the `program` to measure (default: a release build of this checkout)")
	brokerFlags   = flag.String("flags", "", "more flags for it, such as '--fsync off'")
	peerProgram   = flag.String("peer", "", "the `program` to compare with, such as an earlier build (default: Apache Kafka)")
	peerFlags     = flag.String("peer-flags", "", "more flags for the peer")
	loadNames     = flag.String("loads", strings.Join(slices.Sorted(maps.Keys(loads)), ","), "the loads to run")
	customShape   = flag.String("shape", "", "a produce load of your own instead, as `JSON` with the fields\n"+
		"Connections, InFlight, Partitions, Batches, Records and Bytes, and optionally Readers and LZ4")
	nodes   = flag.Int("nodes", 1, "1, or 3 for three replicas")
	rounds  = flag.Int("rounds", 5, "measured windows for each broker")
	warmUp  = flag.Duration("warm-up", 40*time.Second, "how long a JVM runs each load unmeasured")
	verbose = flag.Bool("v", false, "print every window")
)

// ctx ends a run that hangs.
var ctx context.Context

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *brokerProgram == "" || *peerProgram == "" {
		log.Fatal("-broker and -peer are needed; bench/broker/run fills them in")
	}
	if *rounds < 1 || (*nodes != 1 && *nodes != 3) {
		log.Fatal("-rounds must be at least 1, and -nodes 1 or 3")
	}
	names := strings.Split(*loadNames, ",")
	if *customShape != "" {
		loads["custom"], names = produce(parseShape(*customShape)), []string{"custom"}
	}
	for _, name := range names {
		if loads[name] == nil {
			log.Fatalf("no load is called %q", name)
		}
	}
	var cancel context.CancelFunc
	ctx, cancel = context.WithTimeout(context.Background(), 2*time.Hour)
	defer cancel()
	cleanUpOnInterrupt()
	printHeading()
	for _, name := range names {
		compare(name)
	}
}

// A side is one of the two contestants, and what has been measured of it.
type side struct {
	name     string
	cluster  *cluster
	window   window
	outcomes []outcome
}

// compare alternates between the brokers, so that a slow spell of the machine hits both.
func compare(loadName string) {
	broker := &side{name: "broker", cluster: start(*brokerProgram, *brokerFlags)}
	defer broker.cluster.close()
	peer := &side{name: "peer", cluster: start(*peerProgram, *peerFlags)}
	defer peer.cluster.close()
	sides := []*side{broker, peer}
	for _, s := range sides {
		s.window = loads[loadName](s.cluster)
	}
	for _, s := range sides {
		s.cluster.warm(s.window)
	}
	for range *rounds {
		for _, s := range sides {
			settle(loadName == "latency")
			result := s.window(2 * time.Second)
			s.outcomes = append(s.outcomes, result)
			if *verbose {
				log.Printf("%s: %d operations in %v, broker CPU %v, load CPU %v, p99 %v",
					s.name, result.operations, result.wall, result.brokerCPU, result.loadCPU, result.p99)
			}
		}
	}
	printFigures(loadName, broker, peer)
}

// check ends the run on an error: a figure from a broker that failed a request means nothing.
func check(err error) {
	if err != nil {
		stopAll(os.Stderr)
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func await(what string, holds func() bool) {
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			check(fmt.Errorf("waited two minutes for %s", what))
		}
	}
}
