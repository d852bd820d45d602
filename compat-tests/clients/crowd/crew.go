// The workers of one share group, and the account of what they were given.

package main

import (
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type place struct {
	partition int32
	offset    int64
}

type crew struct {
	group   string
	members []*kgo.Client
	// holding counts the workers that have got their first records. The last one closes allHold.
	holding atomic.Int64
	allHold chan struct{}

	// changed guards `delivered`, and is signalled when a worker has accepted records.
	changed   *sync.Cond
	delivered map[place]bool
}

func startCrew(group string) *crew {
	c := &crew{
		group:     group,
		allHold:   make(chan struct{}),
		changed:   sync.NewCond(&sync.Mutex{}),
		delivered: map[place]bool{},
	}
	level := kgo.LogLevelWarn
	if *verbose {
		level = kgo.LogLevelInfo
	}
	for range *workers {
		member := connect(
			kgo.ShareGroup(group),
			kgo.ConsumeTopics(*topic),
			kgo.WithLogger(kgo.BasicLogger(os.Stderr, level, nil)),
			kgo.ShareMaxRecords(int32(*batchSize)),
			kgo.ShareAckCallback(failOnRefusal),
			// Like the Java client: fetch only when polled, and wait for half a second at most.
			kgo.MaxConcurrentFetches(0),
			kgo.FetchMaxWait(500*time.Millisecond),
		)
		c.members = append(c.members, member)
		go c.work(member)
	}
	return c
}

// work accepts every record until the member is closed. It keeps its first records until each of
// the group's workers has some.
func (c *crew) work(member *kgo.Client) {
	awaitOthers := sync.OnceFunc(func() {
		if c.holding.Add(1) == int64(*workers) {
			close(c.allHold)
		}
		<-c.allHold
	})
	for member.Context().Err() == nil {
		records := poll(member)
		if len(records) == 0 {
			continue
		}
		awaitOthers()
		member.MarkAcks(kgo.AckAccept, records...)
		c.note(records)
	}
}

func (c *crew) allHoldWithin(limit time.Duration) bool {
	select {
	case <-c.allHold:
		return true
	case <-time.After(limit):
		return false
	}
}

func (c *crew) note(records []*kgo.Record) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for _, record := range records {
		where := place{record.Partition, record.Offset}
		if c.delivered[where] {
			log.Fatalf("group %s got %+v twice", c.group, where)
		}
		c.delivered[where] = true
	}
	c.changed.Broadcast()
}

// awaitAccepted returns once `count` records have been accepted, and the broker has confirmed it.
func (c *crew) awaitAccepted(count int) {
	c.changed.L.Lock()
	for len(c.delivered) < count {
		c.changed.Wait()
	}
	c.changed.L.Unlock()
	var flushing sync.WaitGroup
	for _, member := range c.members {
		flushing.Go(func() { check(member.FlushAcks(background)) })
	}
	flushing.Wait()
}

func poll(member *kgo.Client) []*kgo.Record {
	fetches := member.PollFetches(background)
	if !fetches.IsClientClosed() {
		check(fetches.Err())
	}
	return fetches.Records()
}

func failOnRefusal(_ *kgo.Client, results kgo.ShareAckResults) {
	for _, result := range results {
		check(result.Err)
	}
}
