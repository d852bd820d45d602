// Command crowd runs many franz-go share consumers on an existing, empty topic. The checks of
// scale in the suite `queues` use it, and so does the benchmark against Kafka.
//
//	crowd -bootstrap ADDRESS -topic TOPIC [flags] work
//	crowd -bootstrap ADDRESS -topic TOPIC first-record
//
// `work` first makes all workers of each group hold a batch at the same time, and prints "ready".
// After a line of input it writes the records, and prints "done" once the broker has confirmed
// that every group accepted each of them. It ends when its input is closed. It fails if a group
// gets a record twice, or if an acknowledgement is refused.
//
// `first-record` writes a record, and prints how many milliseconds pass from the start of a new
// group's only member until it has that record.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	bootstrap  = flag.String("bootstrap", "", "the address of a broker")
	topic      = flag.String("topic", "", "the topic, whose name also begins those of the groups")
	partitions = flag.Int("partitions", 1, "how many partitions the topic has")
	groups     = flag.Int("groups", 1, "how many groups get each record")
	workers    = flag.Int("workers", 1, "how many members each group has")
	batches    = flag.Int("batches", 100, "how many batches are written after \"ready\"")
	verbose    = flag.Bool("verbose", false, "print the workers' logs to standard error")
	batchSize  = flag.Int("batch-size", 10, "the records in a batch, and the most that a worker asks for")
)

const valueBytes = 100

var background = context.Background()

func main() {
	flag.Parse()
	time.AfterFunc(10*time.Minute, func() { log.Fatal("not finished after ten minutes") })
	producer := connect(
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ManualFlushing(),
	)
	switch flag.Arg(0) {
	case "work":
		work(producer)
	case "first-record":
		firstRecord(producer)
	default:
		log.Fatal("expected work or first-record")
	}
}

func work(producer *kgo.Client) {
	crews := make([]*crew, *groups)
	names := make([]string, *groups)
	for index := range crews {
		names[index] = fmt.Sprintf("%s-%d", *topic, index)
	}
	startAtEarliest(producer, names)
	for index, name := range names {
		crews[index] = startCrew(name)
	}
	awaitAssignments(producer, names)

	written := max(*workers, *partitions)
	write(producer, written)
	for _, each := range crews {
		// Where workers share a partition, one may have fetched ahead and taken the batch of another.
		for *workers > *partitions && !each.allHoldWithin(200*time.Millisecond) {
			write(producer, 1)
			written++
		}
	}
	awaitAccepted(crews, written)
	fmt.Println("ready")

	input := bufio.NewReader(os.Stdin)
	must(input.ReadString('\n'))
	write(producer, *batches)
	awaitAccepted(crews, written+*batches)
	fmt.Println("done")
	must(io.Copy(io.Discard, input))

	// Hundreds of members can take minutes to leave Kafka. Those that are left will time out.
	time.AfterFunc(5*time.Second, func() { os.Exit(0) })
	var leaving sync.WaitGroup
	for _, each := range crews {
		for _, member := range each.members {
			leaving.Go(member.Close)
		}
	}
	leaving.Wait()
}

func awaitAccepted(crews []*crew, batches int) {
	for _, each := range crews {
		each.awaitAccepted(batches * *batchSize)
	}
}

func firstRecord(producer *kgo.Client) {
	group := *topic + "-first"
	startAtEarliest(producer, []string{group})
	write(producer, 1)
	began := time.Now()
	member := connect(kgo.ShareGroup(group), kgo.ConsumeTopics(*topic))
	defer member.Close()
	for len(poll(member)) == 0 {
	}
	fmt.Println(time.Since(began).Seconds() * 1000)
}

// write sends `count` batches to the partitions in turn. It flushes before it returns to a
// partition, so that every broker is given batches of the same size.
func write(producer *kgo.Client, count int) {
	value := make([]byte, valueBytes)
	for batch := range count {
		partition := batch % *partitions
		for range *batchSize {
			record := &kgo.Record{Topic: *topic, Partition: int32(partition), Value: value}
			producer.Produce(background, record, func(_ *kgo.Record, err error) { check(err) })
		}
		if partition == *partitions-1 || batch == count-1 {
			check(producer.Flush(background))
		}
	}
}

func startAtEarliest(client *kgo.Client, groups []string) {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	for _, group := range groups {
		request.Resources = append(request.Resources, kmsg.IncrementalAlterConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig,
			ResourceName: group,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
				{Name: "share.auto.offset.reset", Value: kmsg.StringPtr("earliest")},
			},
		})
	}
	for _, resource := range must(request.RequestWith(background, client)).Resources {
		check(kerr.ErrorForCode(resource.ErrorCode))
	}
}

// awaitAssignments returns once every worker of every group has been assigned a partition.
func awaitAssignments(client *kgo.Client, groups []string) {
	for range time.Tick(200 * time.Millisecond) {
		// An error is no failure here: a group does not exist until its first member has joined.
		described, _ := kadm.NewClient(client).DescribeShareGroups(background, groups...)
		assigned := 0
		for _, group := range described {
			for _, member := range group.Members {
				if len(member.Assignment) > 0 {
					assigned++
				}
			}
		}
		if assigned == len(groups)**workers {
			return
		}
	}
}

func connect(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(*bootstrap))...))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
