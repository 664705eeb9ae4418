package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const abortEvery = 4

// copyRecords copies one topic to another in transactions, and aborts some on purpose.
func copyRecords(given options) {
	number := 0
	for running := untilInputEnds(); running.Err() == nil; {
		session := must(kgo.NewGroupTransactSession(append(given.member(given.Source),
			kgo.TransactionalID(given.Group), kgo.TransactionTimeout(20*time.Second))...))
		var err error
		for ; err == nil && running.Err() == nil; time.Sleep(pollPause) {
			if records := poll(running, session.PollFetches); len(records) > 0 {
				number++
				err = transact(session, given, number, records)
			}
		}
		if err != nil {
			// The next session fences this one, which settles its last transaction.
			report("error", fields{"error": "transaction: " + err.Error()})
		}
		session.Close()
	}
}

func transact(session *kgo.GroupTransactSession, given options, number int, records []*kgo.Record) error {
	if err := session.Begin(); err != nil {
		return err
	}
	var copies []*kgo.Record
	offsets := map[string]int64{}
	for index, record := range records {
		origin := partitionName(record.Topic, record.Partition)
		offsets[origin] = record.Offset + 1
		copies = append(copies, &kgo.Record{Topic: given.Target, Partition: int32(index % given.Partitions),
			Key: record.Key, Value: fmt.Appendf(nil, "%s %d %s %d", given.Group, number, origin, record.Offset)})
	}
	written := session.ProduceSync(context.Background(), copies...).FirstErr() == nil
	wanted := written && number%abortEvery != 0
	committed, err := session.End(context.Background(), kgo.TransactionEndTry(wanted))
	outcome := "aborted"
	if err != nil && wanted {
		outcome = "unknown"
	} else if committed {
		outcome = "committed"
		report("committed", fields{"group": given.Group, "offsets": offsets})
	}
	report("transaction", fields{"group": given.Group, "number": number, "records": len(copies), "outcome": outcome})
	return err
}
