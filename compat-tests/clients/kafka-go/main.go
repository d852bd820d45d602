// Drives segmentio/kafka-go.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"

	"clients/internal/verbs"
)

type driver struct{}

var (
	background = context.Background()
	brokers    = []string{verbs.Bootstrap}
	admin      = kafka.Client{Addr: kafka.TCP(verbs.Bootstrap)}
)

func main() {
	kafka.DefaultDialer.TLS, kafka.DefaultDialer.SASLMechanism = verbs.TLS(), mechanism()
	transport := kafka.DefaultTransport.(*kafka.Transport)
	transport.TLS, transport.SASL = verbs.TLS(), mechanism()
	verbs.Run(driver{})
}

func (driver) Create(topic string, partitions int) {
	// Request metadata first: if authentication fails, only this call reports the reason.
	verbs.Must(admin.Metadata(background, &kafka.MetadataRequest{}))
	request := kafka.CreateTopicsRequest{
		Topics: []kafka.TopicConfig{{Topic: topic, NumPartitions: partitions, ReplicationFactor: -1}},
	}
	verbs.Check(verbs.Must(admin.CreateTopics(background, &request)).Errors[topic])
}

// Produce keeps the Writer's default of acks=0.
func (driver) Produce(topic, codec string, records []verbs.Record) {
	chosen := kafka.BalancerFunc(func(m kafka.Message, _ ...int) int { return m.Partition })
	writer := kafka.Writer{Addr: admin.Addr, Topic: topic, Balancer: chosen}
	verbs.Check(writer.Compression.UnmarshalText([]byte(codec)))
	var batch []kafka.Message
	for _, r := range records {
		batch = append(batch, kafka.Message{
			Partition: r.Partition, Time: r.Time, Key: r.Key, Value: r.Value,
			Headers: []kafka.Header{{Key: "codec", Value: []byte(codec)}},
		})
	}
	verbs.Check(writer.WriteMessages(background, batch...))
	verbs.Check(writer.Close())
}

// Consume uses the ConsumerGroup that a Reader is built on, because a Reader hides its assignment.
func (driver) Consume(ctx context.Context, topic, group, _ string) {
	member := verbs.Must(kafka.NewConsumerGroup(kafka.ConsumerGroupConfig{
		ID: group, Brokers: brokers, Topics: []string{topic}, Logger: log.Default(), ErrorLogger: log.Default(),
	}))
	defer member.Close()
	for ctx.Err() == nil {
		generation, err := member.Next(ctx)
		if err != nil {
			log.Print(err) // The group tries again, as it does under a Reader.
			continue
		}
		var owned []int
		for _, assignment := range generation.Assignments[topic] {
			owned = append(owned, assignment.ID)
			generation.Start(func(ctx context.Context) { follow(ctx, generation, topic, assignment) })
		}
		verbs.ReportAssignment(owned)
	}
}

func follow(ctx context.Context, generation *kafka.Generation, topic string, assignment kafka.PartitionAssignment) {
	reader := newReader(topic, assignment.ID)
	// Close in the background. Closing waits for the current fetch, which can take ten seconds and
	// must not hold up the rebalance.
	defer func() { go reader.Close() }()
	verbs.Check(reader.SetOffset(assignment.Offset))
	for {
		message, err := reader.ReadMessage(ctx)
		if ctx.Err() != nil {
			return
		}
		verbs.Check(err)
		verbs.Check(generation.CommitOffsets(map[string]map[int]int64{topic: {assignment.ID: message.Offset + 1}}))
		report(message)
	}
}

func (driver) Seek(topic string, partition int, at time.Time) {
	reader := newReader(topic, partition)
	verbs.Check(reader.SetOffsetAt(background, at))
	report(verbs.Must(reader.ReadMessage(background)))
}

func (driver) List(topic, group string) {
	for _, each := range verbs.Must(admin.Metadata(background, &kafka.MetadataRequest{})).Topics {
		fmt.Println("topic", each.Name, len(each.Partitions))
	}
	for _, each := range verbs.Must(admin.ListGroups(background, &kafka.ListGroupsRequest{})).Groups {
		fmt.Println("group", each.GroupID)
	}
	for _, each := range verbs.Must(admin.OffsetFetch(background, &kafka.OffsetFetchRequest{GroupID: group})).Topics[topic] {
		verbs.Check(each.Error)
		fmt.Println("committed", each.Partition, each.CommittedOffset)
	}
}

func mechanism() sasl.Mechanism {
	switch verbs.Mechanism {
	case "PLAIN":
		return plain.Mechanism{Username: verbs.User, Password: verbs.Password}
	case "SCRAM-SHA-256":
		return verbs.Must(scram.Mechanism(scram.SHA256, verbs.User, verbs.Password))
	case "SCRAM-SHA-512":
		return verbs.Must(scram.Mechanism(scram.SHA512, verbs.User, verbs.Password))
	}
	return nil
}

func newReader(topic string, partition int) *kafka.Reader {
	return kafka.NewReader(kafka.ReaderConfig{
		Brokers: brokers, Topic: topic, Partition: partition, ErrorLogger: log.Default(),
	})
}

func report(m kafka.Message) {
	record := verbs.Record{Partition: m.Partition, Offset: m.Offset, Time: m.Time, Key: m.Key, Value: m.Value}
	for _, header := range m.Headers {
		record.Headers = append(record.Headers, fmt.Sprintf("%s=%s", header.Key, header.Value))
	}
	record.Report()
}
