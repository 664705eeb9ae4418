package main

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// listCommits reports a group's commits on one topic. A group that does not exist has none.
func listCommits(given options) {
	admin := newAdmin(given)
	var offsets kadm.OffsetResponses
	err := onceLoaded(func() (err error) {
		offsets, err = admin.FetchOffsets(context.Background(), given.Group)
		return err
	})
	if !errors.Is(err, kerr.GroupIDNotFound) {
		check(err)
	}
	committed := map[int32]int64{}
	for partition, offset := range offsets[given.Topic] {
		committed[partition] = must(offset.At, offset.Err)
	}
	report(fields{"committed": committed})
}

// commit sets a group's offsets from outside it.
func commit(given options) {
	admin := newAdmin(given)
	var offsets kadm.Offsets
	for partition, offset := range given.Offsets {
		offsets.AddOffset(given.Topic, partition, offset, -1)
	}
	if err := onceLoaded(func() error { return admin.CommitAllOffsets(context.Background(), given.Group, offsets) }); err != nil {
		report(fields{"error": err.Error()})
	}
}

func describeGroup(given options) {
	group := must(newAdmin(given).DescribeGroups(context.Background(), given.Group))[given.Group]
	check(group.Err)
	ids := []string{}
	for _, member := range group.Members {
		ids = append(ids, member.MemberID)
	}
	report(fields{"state": group.State, "member_ids": ids})
}

// onceLoaded repeats a request while a broker that has just started has no coordinator.
func onceLoaded(request func() error) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		err := request()
		loading := errors.Is(err, kerr.CoordinatorNotAvailable) || errors.Is(err, kerr.CoordinatorLoadInProgress) ||
			errors.Is(err, kerr.NotCoordinator)
		if !loading || time.Now().After(deadline) {
			return err
		}
	}
}
