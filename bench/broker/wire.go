package main

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A connection sends requests without a client library, which would cost more CPU than the broker does.
type connection struct {
	socket  net.Conn
	reader  *bufio.Reader
	out, in []byte
}

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("ordlog-bench"))

func (c *cluster) dial(address string) *connection {
	socket := c.open(address)
	return &connection{socket: socket, reader: bufio.NewReader(socket)}
}

func (c *connection) send(request kmsg.Request) {
	c.out = formatter.AppendRequest(c.out[:0], request, 0)
	must(c.socket.Write(c.out))
}

// receive decodes the next reply, of a flexible version. The reply is valid until the next call.
func (c *connection) receive(reply kmsg.Response) {
	check(c.socket.SetReadDeadline(time.Now().Add(time.Minute)))
	var length [4]byte
	must(io.ReadFull(c.reader, length[:]))
	size := int(binary.BigEndian.Uint32(length[:]))
	c.in = slices.Grow(c.in[:0], size)[:size]
	must(io.ReadFull(c.reader, c.in))
	const header = 5 // a correlation id, and no tagged fields
	check(reply.ReadFrom(c.in[header:]))
}

// together runs work on each item at once, and adds up what they return.
func together[T any](items []T, work func(T) int64) int64 {
	var total atomic.Int64
	var all sync.WaitGroup
	for _, item := range items {
		all.Go(func() { total.Add(work(item)) })
	}
	all.Wait()
	return total.Load()
}
