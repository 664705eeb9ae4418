package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// consume is one member of a group, until standard input ends.
func consume(given options) {
	client := must(kgo.NewClient(append(memberSettings(given), security(given.Settings)...)...))
	defer client.CloseAllowingRebalance()
	journal := json.NewEncoder(must(os.OpenFile(given.Journal, os.O_APPEND|os.O_WRONLY, 0)))
	running, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		must(io.Copy(io.Discard, os.Stdin))
	}()
	for running.Err() == nil {
		fetches := client.PollRecords(running, 50)
		fetches.EachError(func(_ string, _ int32, err error) {
			if errors.Is(err, kerr.FencedInstanceID) {
				report(fields{"fenced": true})
				os.Exit(0) // the client would rejoin, and fence its successor
			} else if running.Err() == nil {
				log.Print(err)
			}
		})
		fetches.EachRecord(func(r *kgo.Record) {
			time.Sleep(milliseconds(given.DelayMs))
			check(journal.Encode(fromKafka(r)))
			client.MarkCommitRecords(r)
		})
		client.AllowRebalance()
	}
}

func memberSettings(given options) []kgo.Opt {
	balancer := map[string]kgo.GroupBalancer{
		"eager": kgo.RangeBalancer(), "cooperative": kgo.CooperativeStickyBalancer(),
		"consumer": kgo.CooperativeStickyBalancer(),
	}[given.Style]
	if given.Assignor == "range" {
		balancer = kgo.RangeBalancer()
	}
	subscription := cmp.Or(given.Pattern, given.Topic)
	reporter := func(change string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			report(fields{change: append([]int32{}, partitions[given.Topic]...)})
		}
	}
	settings := []kgo.Opt{
		kgo.SeedBrokers(given.Broker), kgo.ConsumeTopics(subscription), kgo.ConsumerGroup(given.Group),
		kgo.Balancers(balancer), kgo.BlockRebalanceOnPoll(),
		kgo.SessionTimeout(milliseconds(given.SessionMs)), kgo.RebalanceTimeout(milliseconds(given.MaxPollMs)),
		kgo.HeartbeatInterval(milliseconds(300)), kgo.FetchMaxWait(milliseconds(500)),
		kgo.AutoCommitMarks(), kgo.AutoCommitInterval(milliseconds(200)),
		kgo.MetadataMaxAge(time.Second), kgo.MetadataMinAge(milliseconds(200)),
		kgo.OnPartitionsAssigned(reporter("assigned")), kgo.OnPartitionsLost(reporter("revoked")),
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
			if err := client.CommitMarkedOffsets(ctx); err != nil {
				log.Print(err)
			}
			reporter("revoked")(ctx, client, partitions)
		}),
	}
	if given.Style == "consumer" {
		settings = append(settings, kgo.ServerSideBalancer())
	}
	if given.Pattern != "" {
		settings = append(settings, kgo.ConsumeRegex())
	}
	if given.InstanceID != "" {
		settings = append(settings, kgo.InstanceID(given.InstanceID))
	}
	return settings
}

func milliseconds(count int64) time.Duration { return time.Duration(count) * time.Millisecond }
