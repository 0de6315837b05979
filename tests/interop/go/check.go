package main

import (
	"fmt"
	"reflect"
	"slices"
	"time"
)

// patience covers two of the client's 30 s route and heartbeat periods.
const patience = 90 * time.Second

// A failed check panics with this type, which tells it from a fault in the case itself.
type failure string

func that(holds bool, format string, args ...any) {
	if !holds {
		panic(failure(fmt.Sprintf(format, args...)))
	}
}

func equal[V any](what string, expected, actual V) {
	that(reflect.DeepEqual(expected, actual), "%s: expected %.200s, got %.200s",
		what, fmt.Sprint(expected), fmt.Sprint(actual))
}

func notBefore(what string, due, actual time.Time) {
	// The broker counts whole milliseconds.
	that(actual.UnixMilli() >= due.UnixMilli(), "%s came %v early", what, due.Sub(actual))
}

func succeed(err error) {
	that(err == nil, "%v", err)
}

func must[V any](value V, err error) V {
	succeed(err)
	return value
}

// eventually repeats a check until it stops failing.
func eventually(check func()) {
	within(patience, check)
}

func within(limit time.Duration, check func()) {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		if passes(check) {
			return
		}
	}
	check()
}

func passes(check func()) (passed bool) {
	defer func() {
		if cause := recover(); cause != nil {
			if _, expected := cause.(failure); !expected {
				panic(cause)
			}
		}
	}()
	check()
	return true
}

// numbered returns distinct bodies that are in order when sorted as text.
func numbered(count int) []string {
	bodies := make([]string, count)
	for i := range bodies {
		bodies[i] = fmt.Sprintf("m-%03d", i)
	}
	return bodies
}

func sorted(bodies []string) []string {
	return slices.Sorted(slices.Values(bodies))
}
