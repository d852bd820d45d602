// Drives sarama.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/IBM/sarama"

	"clients/internal/verbs"
)

type driver struct{}

var brokers = []string{verbs.Bootstrap}

func main() {
	sarama.Logger = log.Default()
	verbs.Run(driver{})
}

func (driver) Create(topic string, partitions int) {
	admin := verbs.Must(sarama.NewClusterAdmin(brokers, newConfig()))
	defer admin.Close()
	detail := sarama.TopicDetail{NumPartitions: int32(partitions), ReplicationFactor: -1}
	verbs.Check(admin.CreateTopic(topic, &detail, false))
}

func (driver) Produce(topic, codec string, records []verbs.Record) {
	config := newConfig()
	verbs.Check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	producer := verbs.Must(sarama.NewSyncProducer(brokers, config))
	defer producer.Close()
	var batch []*sarama.ProducerMessage
	for _, r := range records {
		batch = append(batch, newMessage(topic, codec, r))
	}
	verbs.Check(producer.SendMessages(batch))
}

func (driver) Consume(ctx context.Context, topic, group, mode string) {
	config := newConfig()
	if mode == "read-committed" {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	// Commit once for all the messages that have arrived, because each commit waits behind a fetch on
	// the same connection.
	consume(ctx, config, topic, group, func(session sarama.ConsumerGroupSession, m *sarama.ConsumerMessage, more messages) {
		batch := []*sarama.ConsumerMessage{m}
		for len(more) > 0 {
			batch = append(batch, <-more)
		}
		session.MarkMessage(batch[len(batch)-1], "")
		session.Commit()
		for _, each := range batch {
			report(each)
		}
	})
}

func (driver) Seek(topic string, partition int, at time.Time) {
	client := verbs.Must(sarama.NewClient(brokers, newConfig()))
	defer client.Close()
	offset := verbs.Must(client.GetOffset(topic, int32(partition), at.UnixMilli()))
	consumer := verbs.Must(sarama.NewConsumerFromClient(client))
	reader := verbs.Must(consumer.ConsumePartition(topic, int32(partition), offset))
	defer reader.Close()
	report(<-reader.Messages())
}

func (driver) List(topic, group string) {
	admin := verbs.Must(sarama.NewClusterAdmin(brokers, newConfig()))
	defer admin.Close()
	for name, detail := range verbs.Must(admin.ListTopics()) {
		fmt.Println("topic", name, detail.NumPartitions)
	}
	for name := range verbs.Must(admin.ListConsumerGroups()) {
		fmt.Println("group", name)
	}
	for partition, block := range verbs.Must(admin.ListConsumerGroupOffsets(group, nil)).Blocks[topic] {
		fmt.Println("committed", partition, block.Offset)
	}
}

func (driver) Copy(source, target, group string, outcomes []string) {
	config := newConfig()
	config.Producer.Transaction.ID = group
	// sarama refuses a transactional id without these three settings.
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Net.MaxOpenRequests = 1
	producer := verbs.Must(sarama.NewSyncProducer(brokers, config))
	defer producer.Close()

	ctx, done := context.WithCancel(context.Background())
	defer done()
	consume(ctx, newConfig(), source, group, func(_ sarama.ConsumerGroupSession, m *sarama.ConsumerMessage, _ messages) {
		for committed := false; !committed && len(outcomes) > 0; outcomes = outcomes[1:] {
			verbs.Check(producer.BeginTxn())
			copied := newMessage(target, "none", verbs.Record{Key: m.Key, Value: []byte(outcomes[0])})
			verbs.Check(producer.SendMessages([]*sarama.ProducerMessage{copied}))
			verbs.Check(producer.AddMessageToTxn(m, group, nil))
			if committed = outcomes[0] == "commit"; committed {
				verbs.Check(producer.CommitTxn())
			} else {
				verbs.Check(producer.AbortTxn())
			}
		}
		if len(outcomes) == 0 {
			done()
		}
	})
}

type messages = <-chan *sarama.ConsumerMessage

// handler is a sarama.ConsumerGroupHandler that reports each assignment. The function is called
// with each message, and with the channel of the messages that follow it.
type handler func(sarama.ConsumerGroupSession, *sarama.ConsumerMessage, messages)

func (handler) Setup(session sarama.ConsumerGroupSession) error {
	for _, partitions := range session.Claims() {
		verbs.ReportAssignment(partitions)
	}
	return nil
}

func (handler) Cleanup(sarama.ConsumerGroupSession) error {
	verbs.ReportAssignment[int32](nil)
	return nil
}

func (handle handler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		handle(session, message, claim.Messages())
	}
	return nil
}

func consume(ctx context.Context, config *sarama.Config, topic, group string, handle handler) {
	member := verbs.Must(sarama.NewConsumerGroup(brokers, group, config))
	for ctx.Err() == nil {
		if err := member.Consume(ctx, []string{topic}, handle); ctx.Err() == nil {
			verbs.Check(err)
		}
	}
	verbs.Check(member.Close())
}

func newConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true // A SyncProducer requires it.
	if verbs.Mechanism != "" {
		config.Net.TLS.Enable, config.Net.TLS.Config = true, verbs.TLS()
		// Only PLAIN works here: sarama leaves the implementation of SCRAM to the application.
		config.Net.SASL.Enable, config.Net.SASL.Mechanism = true, sarama.SASLMechanism(verbs.Mechanism)
		config.Net.SASL.User, config.Net.SASL.Password = verbs.User, verbs.Password
	}
	return config
}

func newMessage(topic, codec string, r verbs.Record) *sarama.ProducerMessage {
	return &sarama.ProducerMessage{
		Topic: topic, Partition: int32(r.Partition), Timestamp: r.Time,
		Key: sarama.ByteEncoder(r.Key), Value: sarama.ByteEncoder(r.Value),
		Headers: []sarama.RecordHeader{{Key: []byte("codec"), Value: []byte(codec)}},
	}
}

func report(m *sarama.ConsumerMessage) {
	record := verbs.Record{Partition: int(m.Partition), Offset: m.Offset, Time: m.Timestamp, Key: m.Key, Value: m.Value}
	for _, header := range m.Headers {
		record.Headers = append(record.Headers, fmt.Sprintf("%s=%s", header.Key, header.Value))
	}
	record.Report()
}
