package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A cluster is one or three broker processes on core 0.
type cluster struct {
	folder    string
	addresses []string
	processes []*exec.Cmd
	client    *kgo.Client
	admin     *kadm.Client
	clients   []*kgo.Client // the load's, closed with the cluster
	tls       *tls.Config
	startup   time.Duration
	written   int64 // bytes that loads have sent it
}

var (
	running  []*cluster
	stopping sync.Mutex
	nextPort = 12000 + os.Getpid()%400*20
)

func freeAddresses() (addresses []string) {
	for len(addresses) < *nodes {
		nextPort++
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", nextPort)); err == nil {
			addresses = append(addresses, listener.Addr().String())
			listener.Close()
		}
	}
	return addresses
}

// start times the brokers from their launch until they all appear in metadata.
func start(program, flags string) *cluster {
	c := &cluster{folder: must(os.MkdirTemp("", "ordlog-bench")), addresses: freeAddresses()}
	running = append(running, c)
	output := must(os.Create(filepath.Join(c.folder, "log")))
	defer output.Close()
	var peers []string
	private := freeAddresses()
	for i, address := range private {
		peers = append(peers, fmt.Sprint(i+1, "=", address))
	}
	began := time.Now()
	for i, address := range c.addresses {
		args := []string{"-c", "0", program, "serve", "--data-dir", fmt.Sprint(c.folder, "/", i+1)}
		if *withTLS {
			args = append(args, c.secure(address, private[i])...)
		} else {
			args = append(args, "--listen", address)
		}
		if *nodes > 1 {
			args = append(args, "--node-id", fmt.Sprint(i+1), "--peer-listen", private[i], "--peers", strings.Join(peers, ","))
		} else if filepath.Base(program) == "kafka" {
			args = append(args, "--peer-listen", private[i])
		}
		process := exec.Command("taskset", append(args, strings.Fields(flags)...)...)
		process.Stdout, process.Stderr = output, output
		process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		check(process.Start())
		c.processes = append(c.processes, process)
	}
	c.client = c.newClient(kgo.RequestRetries(0), kgo.MetadataMinAge(10*time.Millisecond))
	await("the brokers", func() bool {
		brokers, err := kadm.NewClient(c.client).ListBrokers(ctx)
		return err == nil && len(brokers) == *nodes
	})
	c.startup = time.Since(began)
	c.client.Close()
	c.client = c.newClient(kgo.MetadataMinAge(10 * time.Millisecond))
	c.admin = kadm.NewClient(c.client)
	return c
}

func (c *cluster) close() {
	for _, client := range append(c.clients, c.client) {
		client.Close()
	}
	c.stop()
}

func (c *cluster) stop() {
	for _, process := range c.processes {
		process.Process.Kill()
		process.Wait()
	}
	os.RemoveAll(c.folder)
}

func (c *cluster) logTail() []byte {
	text, _ := os.ReadFile(filepath.Join(c.folder, "log"))
	return text[max(0, len(text)-1500):]
}

// stopAll removes the brokers' gigabytes before an early exit, and shows the end of their logs.
func stopAll(logs io.Writer) {
	// Never unlocked: stopping fails the other connections, whose errors would hide the first.
	stopping.Lock()
	for _, c := range running {
		logs.Write(c.logTail())
		c.stop()
	}
}

func cleanUpOnInterrupt() {
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		<-interrupted
		stopAll(io.Discard)
		os.Exit(1)
	}()
}
