// Drives franz-go.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"clients/internal/verbs"
)

type driver struct{}

var (
	background = context.Background()
	codecs     = map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
	modes = map[string][]kgo.Opt{
		"read-committed":    {kgo.FetchIsolationLevel(kgo.ReadCommitted())},
		"consumer-protocol": {kgo.ServerSideBalancer()},
	}
	mechanisms = map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: verbs.User, Pass: verbs.Password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: verbs.User, Pass: verbs.Password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: verbs.User, Pass: verbs.Password}.AsSha512Mechanism(),
	}
)

func main() { verbs.Run(driver{}) }

func (driver) Create(topic string, partitions int) {
	admin := kadm.NewClient(connect())
	defer admin.Close()
	verbs.Must(admin.CreateTopic(background, int32(partitions), -1, nil, topic))
}

func (driver) Produce(topic, codec string, records []verbs.Record) {
	client := connect(kgo.ProducerBatchCompression(codecs[codec]), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	var batch []*kgo.Record
	for _, r := range records {
		batch = append(batch, &kgo.Record{
			Topic: topic, Partition: int32(r.Partition), Timestamp: r.Time, Key: r.Key, Value: r.Value,
			Headers: []kgo.RecordHeader{{Key: "codec", Value: []byte(codec)}},
		})
	}
	verbs.Check(client.ProduceSync(background, batch...).FirstErr())
}

func (driver) Consume(ctx context.Context, topic, group, mode string) {
	var owned []int32
	assigned := func(_ context.Context, _ *kgo.Client, added map[string][]int32) {
		owned = append(owned, added[topic]...)
		verbs.ReportAssignment(owned)
	}
	revoked := func(_ context.Context, _ *kgo.Client, removed map[string][]int32) {
		owned = slices.DeleteFunc(owned, func(p int32) bool { return slices.Contains(removed[topic], p) })
		verbs.ReportAssignment(owned)
	}
	client := connect(append(modes[mode], kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group),
		kgo.OnPartitionsAssigned(assigned), kgo.OnPartitionsRevoked(revoked))...)
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return
		}
		verbs.Check(fetches.Err())
		verbs.Check(client.CommitUncommittedOffsets(background))
		fetches.EachRecord(report)
	}
}

func (driver) Seek(topic string, partition int, at time.Time) {
	start := kgo.NewOffset().AfterMilli(at.UnixMilli())
	client := connect(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {int32(partition): start}}))
	defer client.Close()
	report(next(client.PollRecords))
}

func (driver) List(topic, group string) {
	admin := kadm.NewClient(connect())
	defer admin.Close()
	for name, detail := range verbs.Must(admin.ListTopics(background)) {
		fmt.Println("topic", name, len(detail.Partitions))
	}
	for name := range verbs.Must(admin.ListGroups(background)) {
		fmt.Println("group", name)
	}
	for partition, committed := range verbs.Must(admin.FetchOffsets(background, group))[topic] {
		verbs.Check(committed.Err)
		fmt.Println("committed", partition, committed.At)
	}
}

// Copy leaves the offsets to the session, which sends them on a commit and rewinds on an abort.
func (driver) Copy(source, target, group string, outcomes []string) {
	session := verbs.Must(kgo.NewGroupTransactSession(
		options(kgo.TransactionalID(group), kgo.ConsumerGroup(group), kgo.ConsumeTopics(source))...))
	defer session.Close()
	for _, outcome := range outcomes {
		record := next(session.PollRecords)
		verbs.Check(session.Begin())
		copied := &kgo.Record{Topic: target, Key: record.Key, Value: []byte(outcome), Headers: record.Headers}
		verbs.Check(session.ProduceSync(background, copied).FirstErr())
		commit := outcome == "commit"
		if verbs.Must(session.End(background, kgo.TransactionEndTry(commit))) != commit {
			log.Panic("the session aborted a transaction that was to commit")
		}
	}
}

func options(extra ...kgo.Opt) []kgo.Opt {
	logger := kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)
	if verbs.Mechanism != "" {
		extra = append(extra, kgo.DialTLSConfig(verbs.TLS()), kgo.SASL(mechanisms[verbs.Mechanism]))
	}
	extra = append(extra, kgo.Rack(os.Getenv("DRIVER_RACK")))
	return append(extra, kgo.SeedBrokers(verbs.Bootstrap), kgo.WithLogger(logger))
}

func connect(extra ...kgo.Opt) *kgo.Client {
	return verbs.Must(kgo.NewClient(options(extra...)...))
}

func next(poll func(context.Context, int) kgo.Fetches) *kgo.Record {
	for {
		fetches := poll(background, 1)
		verbs.Check(fetches.Err())
		if !fetches.Empty() {
			return fetches.Records()[0]
		}
	}
}

func report(r *kgo.Record) {
	record := verbs.Record{Partition: int(r.Partition), Offset: r.Offset, Time: r.Timestamp, Key: r.Key, Value: r.Value}
	for _, header := range r.Headers {
		record.Headers = append(record.Headers, fmt.Sprintf("%s=%s", header.Key, header.Value))
	}
	record.Report()
}
