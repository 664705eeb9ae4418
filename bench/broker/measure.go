package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"
)

// warm runs the load unmeasured. A JVM gets the whole warm-up, with pauses in which its compiler can catch up.
func (c *cluster) warm(run window) {
	name := must(os.ReadFile(fmt.Sprintf("/proc/%d/comm", c.processes[0].Process.Pid)))
	deadline := time.Now().Add(*warmUp * time.Duration(*nodes))
	for run(time.Second); string(name) == "java\n" && time.Now().Before(deadline); time.Sleep(500 * time.Millisecond) {
		// Once the disk holds enough, short windows keep the code warm without filling it.
		if c.written < 6<<30 {
			run(500 * time.Millisecond)
		} else {
			run(20 * time.Millisecond)
		}
	}
}

// measure times some work, by the clock and by CPU.
func (c *cluster) measure(work func() (operations int64)) outcome {
	began, brokerCPU, loadCPU := time.Now(), c.cpu(), cpu(os.Getpid())
	operations := work()
	return outcome{operations: operations, wall: time.Since(began),
		brokerCPU: c.cpu() - brokerCPU, loadCPU: cpu(os.Getpid()) - loadCPU}
}

func (c *cluster) cpu() (total time.Duration) {
	for _, process := range c.processes {
		total += cpu(process.Process.Pid)
	}
	return total
}

func cpu(pid int) time.Duration {
	var spent syscall.Timespec
	clock := ^pid<<3 | 2 // as clock_getcpuclockid(3) gives it
	if _, _, errno := syscall.Syscall(syscall.SYS_CLOCK_GETTIME, uintptr(clock), uintptr(unsafe.Pointer(&spent)), 0); errno != 0 {
		check(errno)
	}
	return time.Duration(spent.Nano())
}

func (c *cluster) peakMiB() (total float64) {
	for _, process := range c.processes {
		_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Process.Pid)))), "VmHWM:")
		total += must(strconv.ParseFloat(strings.Fields(rest)[0], 64)) / 1024
	}
	return total
}

// settle keeps two costs out of the next window: the other broker's unwritten pages, and a virtual machine's
// first touch of free memory, which can triple the cost of a write.
//
// A load that writes little skips the second. Some hosts take freed memory back two seconds later, and stall the
// virtual disk meanwhile.
func settle(writesLittle bool) {
	syscall.Sync()
	if writesLittle {
		return
	}
	flags := syscall.MAP_PRIVATE | syscall.MAP_ANON | syscall.MAP_POPULATE
	check(syscall.Munmap(must(syscall.Mmap(-1, 0, 3*windowBytes, syscall.PROT_READ|syscall.PROT_WRITE, flags))))
}
