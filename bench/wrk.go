package main

import (
	"cmp"
	_ "embed"
	"fmt"
	"math"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/internal/testbed"
)

//go:embed load.lua
var loadScript string

// load is what wrk sends. The zero value posts a small JSON order, for a new
// user each time.
type load struct {
	target  string
	headers string // whole lines; #N# stands for a new number
	body    body
	refused bool // every answer is to be an error
}

func (l load) text() string {
	b := cmp.Or(l.body, smallJSON)
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: shop.example.com\r\nUser-Agent: wrk\r\nAccept: */*\r\n%s\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s",
		cmp.Or(l.target, "/order.php"), cmp.Or(l.headers, "X-User-Id: #N#"), b.mediaType, len(b.content), b.content)
}

// send runs wrk against the first process, and returns how many were answered.
func (l load) send(t *scope, d time.Duration, processes ...*testbed.Process) (s sample, answered float64) {
	front := processes[0]
	before := cpuTime(t, processes)
	output, err := exec.Command(testbed.Find(t, "wrk"), "--threads", "1", "--connections", strconv.Itoa(clients), "--timeout", "30",
		"--duration", fmt.Sprint(math.Ceil(d.Seconds())), "--script", testbed.WriteFile(t, front.Dir, "load.lua", loadScript),
		"http://"+front.Addr, testbed.WriteFile(t, front.Dir, "request", l.text()), fmt.Sprint(serial.Add(1e8)-1e8)).CombinedOutput()
	used := cpuTime(t, processes) - before

	var micros, refused, broken float64
	_, result, _ := strings.Cut(string(output), "\nresult")
	_, scanErr := fmt.Sscan(result, &answered, &micros, &refused, &broken)
	if err != nil || scanErr != nil || answered == 0 || broken > 0 || l.refused && refused != answered || !l.refused && refused > 0 {
		t.Fatalf("wrk got the wrong answers (%v):\n%s", err, output)
	}
	return sample{rate: answered / micros * 1e6, cpu: used / answered}, answered
}

// setup is a gateway and its load.
type setup struct {
	name, rules string
	store       store
	outcome     policy.Outcome // that the gateway must count for every request
	load
}

// store is the arguments of the store option, and the servers behind them.
type store struct {
	option  string
	servers []*testbed.Process
}

func startRedis(t *scope) store {
	server := testbed.StartRedis(t)
	return store{"redis " + server.URL(), []*testbed.Process{server.Process}}
}

func (s setup) start(t *scope, upstream string) *contender {
	return s.on(t, startGateway(t, s.store.option, s.rules, upstream))
}

func (s setup) on(t *scope, g *gateway) *contender {
	return &contender{name: s.name, measure: func(d time.Duration) sample {
		var profiling sync.WaitGroup
		defer profiling.Wait()
		if *profiles != "" {
			profiling.Go(func() {
				testbed.WriteFile(t, *profiles, s.name+".pprof", g.Get(fmt.Sprint("/debug/pprof/profile?seconds=", math.Ceil(d.Seconds()))))
			})
		}
		before := g.count(string(s.outcome))
		measured, answered := s.send(t, d, append([]*testbed.Process{g.Process}, s.store.servers...)...)
		// The first of a storm of replays runs.
		if counted := g.count(string(s.outcome)) - before; s.outcome != "" && counted < answered-1 {
			t.Fatalf("%s: %v of %v requests were counted as %s", s.name, counted, answered, s.outcome)
		}
		return measured
	}}
}

// againstNoRule measures the setups next to a gateway without a rule, and prints them.
func againstNoRule(t *scope, title, upstream string, l load, setups []setup, others ...*contender) []*contender {
	all := []*contender{setup{name: "no rule", load: l}.start(t, upstream)}
	for _, s := range setups {
		all = append(all, s.start(t, upstream))
	}
	results := compare(append(all, others...)...)
	table(title, "Gateway", "Requests a second", "Share of no rule", "Added CPU, µs a request")
	for _, c := range results {
		row("%s | %.0f | %.2f | %+.0f", c.name, c.median(rate), c.over(results[0], rate), c.minus(results[0], cpu))
	}
	return results
}
