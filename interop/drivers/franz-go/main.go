// This program is franz-go behind the driver contract of interop/README.md.
package main

import (
	"encoding/json"
	"log"
	"os"
)

type options struct {
	Broker, Topic, Codec, Group, Journal, Style string
	Assignor, Pattern                           string
	Acks                                        int
	Time                                        int64
	Offsets                                     map[int32]int64
	Settings                                    map[string]string
	InstanceID                                  string `json:"instance_id"`
	DelayMs                                     int64  `json:"delay_ms"`
	SessionMs                                   int64  `json:"session_ms"`
	MaxPollMs                                   int64  `json:"max_poll_ms"`
	NewTopic                                    string `json:"new_topic"`
	OldTopic                                    string `json:"old_topic"`
}

type fields = map[string]any

func main() {
	var given options
	check(json.Unmarshal([]byte(os.Args[2]), &given))
	roles := map[string]func(options){
		"produce": produce, "consume": consume, "admin": administer,
		"codecs": listCodecs, "commit": commit, "committed": listCommits, "describe": describeGroup,
	}
	roles[os.Args[1]](given)
}

func report(what fields) { check(json.NewEncoder(os.Stdout).Encode(what)) }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
