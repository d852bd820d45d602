// Package verbs holds the command line, input and output that the Go drivers share.
// See the README in the folder of the drivers.
package verbs

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"time"
)

// Bootstrap is the broker's address.
var Bootstrap = os.Args[1]

// Driver is what every client can do.
type Driver interface {
	Create(topic string, partitions int)
	Produce(topic, codec string, records []Record)
	// Consume stays in the group until ctx ends.
	Consume(ctx context.Context, topic, group, mode string)
	Seek(topic string, partition int, at time.Time)
	List(topic, group string)
}

// Copier is a Driver whose client has transactions.
type Copier interface {
	Copy(source, target, group string, outcomes []string)
}

// Record is a record to produce or to report.
type Record struct {
	Partition  int
	Offset     int64
	Time       time.Time
	Key, Value []byte
	Headers    []string // Each is name=value.
}

// Run carries out the verb on the command line.
func Run(driver Driver) {
	log.SetFlags(log.Lmicroseconds | log.Lshortfile)
	switch verb, args := os.Args[2], os.Args[3:]; verb {
	case "create":
		driver.Create(args[0], Must(strconv.Atoi(args[1])))
	case "produce":
		driver.Produce(args[0], args[1], readRecords())
	case "consume":
		ctx, cancel := context.WithCancel(context.Background())
		go func() {
			Must(io.Copy(io.Discard, os.Stdin))
			cancel()
		}()
		driver.Consume(ctx, args[0], args[1], args[2])
	case "seek":
		driver.Seek(args[0], Must(strconv.Atoi(args[1])), parseTime(args[2]))
	case "list":
		driver.List(args[0], args[1])
	case "copy":
		driver.(Copier).Copy(args[0], args[1], args[2], args[3:])
	default:
		log.Fatalf("unknown verb %s", verb)
	}
}

// Report prints the record.
func (r Record) Report() {
	fmt.Printf("record %d %d %d %s %s %s\n",
		r.Partition, r.Offset, r.Time.UnixMilli(), r.Key, r.Value, strings.Join(r.Headers, ","))
}

// ReportAssignment prints all the partitions that this member now owns.
func ReportAssignment[P int | int32](partitions []P) {
	fmt.Println("assignment", strings.Trim(fmt.Sprint(partitions), "[]"))
}

// Check ends the program if there is an error.
func Check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// Must is Check for a call that also returns a value.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

func readRecords() (records []Record) {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		words := strings.Fields(lines.Text())
		records = append(records, Record{
			Partition: Must(strconv.Atoi(words[0])),
			Time:      parseTime(words[1]),
			Key:       []byte(words[2]),
			Value:     []byte(words[3]),
		})
	}
	Check(lines.Err())
	return records
}

func parseTime(millis string) time.Time {
	return time.UnixMilli(Must(strconv.ParseInt(millis, 10, 64)))
}
