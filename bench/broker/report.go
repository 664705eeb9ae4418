package main

import (
	"fmt"
	"log"
	"slices"
)

type better bool

const (
	higher better = true
	lower  better = false
)

func printHeading() {
	fmt.Printf("%-8s %-14s %12s %12s %7s  %s\n", "load", "figure", "broker", "peer", "ratio", "range of ratios")
}

func printFigures(loadName string, broker, peer *side) {
	perWindow := func(figure string, wins better, of func(outcome) float64) {
		var ours, theirs []float64
		for round := range broker.outcomes {
			ours, theirs = append(ours, of(broker.outcomes[round])), append(theirs, of(peer.outcomes[round]))
		}
		printRow(loadName, figure, wins, ours, theirs)
	}
	perCluster := func(figure string, of func(*cluster) float64) {
		printRow(loadName, figure, lower, []float64{of(broker.cluster)}, []float64{of(peer.cluster)})
	}
	if loadName == "latency" {
		perWindow("p99-us", lower, func(o outcome) float64 { return float64(o.p99.Microseconds()) })
		perCluster("start-ms", func(c *cluster) float64 { return c.startup.Seconds() * 1e3 })
	} else {
		perWindow("per-second", higher, func(o outcome) float64 { return float64(o.operations) / o.wall.Seconds() })
	}
	perWindow("per-cpu-second", higher, func(o outcome) float64 { return float64(o.operations) / o.brokerCPU.Seconds() })
	perCluster("peak-MiB", (*cluster).peakMiB)
	if last := broker.outcomes[len(broker.outcomes)-1]; last.loadCPU > last.wall*9/10 {
		log.Printf("%s: the load filled its own core, so it limits the broker's rate per second", loadName)
	}
}

// printRow prints medians. A ratio above 1 always favours the broker.
func printRow(loadName, figure string, wins better, ours, theirs []float64) {
	ratios := make([]float64, len(ours))
	for i := range ours {
		if ratios[i] = ours[i] / theirs[i]; wins == lower {
			ratios[i] = 1 / ratios[i]
		}
	}
	fmt.Printf("%-8s %-14s %12.0f %12.0f %7.2f  %.2f-%.2f\n", loadName, figure, median(ours), median(theirs),
		median(ratios), slices.Min(ratios), slices.Max(ratios))
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
